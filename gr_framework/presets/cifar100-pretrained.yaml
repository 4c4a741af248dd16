# CIFAR-100 in ten tasks, with a Gaussian for each class over the features of a frozen DINOv2-small.
preset: photos
data: cifar100
tasks: 10
order_seed: 1993
timm.size: 168
