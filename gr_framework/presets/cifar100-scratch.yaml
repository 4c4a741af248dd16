# CIFAR-100 in ten tasks with no pretraining, replaying the features of a dictionary of patches.
data: cifar100
tasks: 10
order_seed: 1993
encoder: patches
patches.flip: true
generator: mixture
# Wider samples put more of them near the boundaries, which do not move.
mixture: {clusters: 1, rank: 96, shared: 1, temperature: 1.25}
solver: mlp
mlp: {hidden: []}
solver.steps: 1000
solver.batch_size: 256
solver.lr: 1.5e-3
solver.weight_decay: 0.05
replay: {symmetry: 1}
