# Split MNIST by the likelihood under a small VAE for each class (van de Ven et al. 2021).
data: mnist
tasks: 5
generator: vae
solver: bayes
vae: {hidden: [128], latent: 10, steps: 300, batch_size: 64, lr: 8e-3, importance_samples: 8}
