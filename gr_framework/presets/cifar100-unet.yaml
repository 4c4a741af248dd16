# For a GPU: CIFAR-100 in ten tasks, with the recipe of cifar10-unet.
preset: cifar10-unet
data: cifar100
tasks: 10
order_seed: 1993
