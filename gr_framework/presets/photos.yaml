# Photographs: replay the features of a frozen DINOv2 for a linear head.
encoder: timm
generator: mixture
solver: mlp
mlp: {hidden: []}
solver.steps: 400
solver.batch_size: 256
solver.lr: 4e-3
solver.weight_decay: 0.05
mixture: {clusters: 1, rank: 32, shared: 0.5}
replay: {symmetry: 1}
vae: {beta: 0.5, hidden: [512], latent: 64}
