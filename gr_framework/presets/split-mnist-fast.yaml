# Split MNIST in seconds.
data: mnist
tasks: 5
generator: mixture
solver: mlp
mlp: {hidden: [256]}
solver.steps: 250
solver.lr: 5e-3
mixture: {clusters: 8, rank: 16}
