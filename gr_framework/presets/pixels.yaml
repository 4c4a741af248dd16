# Small images, replayed as pixels for a CNN.
generator: mixture
solver: cnn
solver.steps: 700
solver.lr: 4e-3
solver.weight_decay: 0.05
solver.label_smoothing: 0.1
replay: {symmetry: 0.5}
vae: {steps: 1500, lr: 2e-3, old_batch_size: 64}
gan: {hidden: [256, 512], latent: 32}
diffusion: {old_batch_size: 64}
