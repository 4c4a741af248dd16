# Rows with no spatial layout, such as embeddings and tables.
generator: mixture
mixture: {clusters: 16, rank: 24}
solver: [bayes, mlp]
# The rest is for an MLP on replayed rows, where bayes does not suit.
solver.steps: 600
solver.lr: 2e-3
solver.noise: 0.1
replay: {symmetry: 0.5}
