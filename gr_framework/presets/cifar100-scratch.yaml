# CIFAR-100 in ten tasks with no pretraining, replaying the features of a dictionary of patches.
data: cifar100
tasks: 10
order_seed: 1993
encoder: patches
patches.flip: true
generator: mixture
mixture: {clusters: 1, rank: 0, shared: 1}
solver: mlp
mlp: {hidden: []}
solver.steps: 500
solver.batch_size: 256
solver.lr: 2e-3
solver.weight_decay: 0.05
replay: {symmetry: 1}
