# CIFAR-100 in ten tasks with no pretraining, on the features of patches and of a small network.
preset: colour-features
data: cifar100
tasks: 10
order_seed: 1993
