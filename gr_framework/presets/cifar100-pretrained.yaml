# CIFAR-100 in ten tasks, replaying the features of a frozen DINOv2.
preset: photos
data: cifar100
tasks: 10
order_seed: 1993
timm: {size: 140, patch_mean: true, int8: false}
mixture.temperature: 1.15
solver: mlp
solver.steps: 800
solver.lr: 2e-3
