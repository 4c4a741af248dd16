# Split MNIST in seconds.
data: mnist
tasks: 5
generator: mixture
solver: mlp
mlp: {hidden: [256]}
solver.steps: 350
solver.lr: 5e-3
solver.noise: 0.25
solver.label_smoothing: 0.1
mixture: {clusters: 24, rank: 8}
replay: {symmetry: 0.8}
