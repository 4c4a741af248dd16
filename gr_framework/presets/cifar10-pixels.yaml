# CIFAR-10 in five tasks, replaying pixels with no pretraining and no stored row. --generator swaps the generator.
preset: colour-pixels
data: cifar10
tasks: 5
replay: {pool: 8000}
