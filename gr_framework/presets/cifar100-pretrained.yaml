# CIFAR-100 in ten tasks, replaying the features of a frozen DINOv2.
preset: photos
data: cifar100
tasks: 10
order_seed: 1993
timm.patch_mean: true
