# For a GPU: CIFAR-100 in ten tasks, replaying pixels from a diffusion UNet for a ResNet-18.
preset: cifar10-unet
data: cifar100
tasks: 10
order_seed: 1993
