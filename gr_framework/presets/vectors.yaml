# Rows with no spatial layout, for an MLP.
generator: mixture
solver: mlp
solver.steps: 600
solver.lr: 2e-3
solver.noise: 0.1
mixture: {clusters: 16, rank: 12}
replay: {symmetry: 0.5}
