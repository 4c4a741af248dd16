# Deep generative replay with distillation on Split MNIST, as van de Ven and Tolias (2018) run it.
data: mnist
tasks: 5
generator: vae
solver: mlp
mlp: {hidden: [400, 400]}
solver.steps: 2000
solver.batch_size: 128
solver.lr: 1e-3
solver.schedule: constant
vae: {conditional: false, hidden: [400, 400], latent: 100, steps: 2000, batch_size: 128, lr: 1e-3, schedule: constant}
replay: {share: 0.5, on_top: true, weight: tasks, labels: soft, temperature: 2}
