# CIFAR-100 as 60 classes and then eight tasks of 5-way 5-shot, on features that the 60 teach.
preset: colour-features
data: cifar100
tasks: [60, 5, 5, 5, 5, 5, 5, 5, 5]
shots: 5
patches: {filters: 384, features: 1536}
# Sixty classes teach enough without turns.
trained: {channels: [64, 128, 256], side: 40, cells: 2, features: 1024, turns: false, steps: 8000, batch_size: 128}
# Five rows have no shape of their own, so no class gets one. A larger mean_noise trades base for novel accuracy.
mixture: {rank: 96, shared: 1, borrow: true, own_axes: 0, mean_noise: 0.034}
