# The default job: a small VAE and MLP on scikit-learn's 8x8 digits.
generator: vae
solver: mlp
mlp: {hidden: [256, 256]}
solver.steps: 250
solver.lr: 3e-3
solver.noise: 0.2
solver.label_smoothing: 0.1
replay: {symmetry: 0.8}
vae: {hidden: [256], latent: 16, steps: 200, lr: 1.5e-2, batch_size: 64, old_batch_size: 48, beta: 0.05}
gan: {hidden: [192, 192], latent: 8, steps: 400}
diffusion: {width: 128, steps: 500, lr: 4e-3, distill_pool: 1024}
# The penalties' strengths under label smoothing, which keeps gradients large.
ewc.strength: 30
mas.strength: 0.03
l2.strength: 0.003
