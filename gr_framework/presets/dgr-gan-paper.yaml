# Deep generative replay as Shin et al. (2017) describe it: an unconditional WGAN-GP and hard labels.
preset: dgr-paper
generator: gan
gan: {conditional: false, hidden: [256, 512], latent: 64, steps: 3000}
solver.steps: 1000
solver.schedule: cosine
replay.labels: hard
