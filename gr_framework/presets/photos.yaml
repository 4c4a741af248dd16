# Photographs and drawings: a Gaussian for each class over the features of a frozen DINOv2.
encoder: timm
generator: mixture
mixture: {clusters: 1, rank: 32, shared: 0.5, shrinkage: 0.1}
solver: [bayes, mlp]
# The rest is for a linear head on replayed features, where bayes does not suit.
mlp: {hidden: []}
solver.steps: 400
solver.batch_size: 256
solver.lr: 4e-3
solver.weight_decay: 0.05
replay: {symmetry: 1}
vae: {beta: 0.5, hidden: [512], latent: 64}
