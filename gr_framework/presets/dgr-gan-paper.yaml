# Deep generative replay as Shin et al. (2017) describe it: an unconditional WGAN-GP and hard labels.
preset: dgr-paper
generator: gan
gan: {conditional: false, hidden: [256, 512], latent: 32, steps: 1500}
solver.steps: 600
solver.schedule: cosine
replay.labels: hard
