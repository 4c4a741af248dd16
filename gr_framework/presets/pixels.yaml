# Small images, replayed as pixels for a CNN.
generator: mixture
solver: cnn
solver.steps: 400
solver.lr: 4e-3
solver.weight_decay: 0.05
solver.label_smoothing: 0.1
solver.noise: 0.1
replay: {symmetry: 0.8}
vae: {steps: 1200, batch_size: 64, lr: 3e-3, beta: 0.5}
gan: {hidden: [256, 512], latent: 24, steps: 1700}
diffusion: {steps: 1000, old_batch_size: 64}
# The penalties' strengths under label smoothing, which keeps gradients large.
ewc.strength: 30
mas.strength: 0.03
l2.strength: 0.003
