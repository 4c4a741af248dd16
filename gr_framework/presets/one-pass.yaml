# Split MNIST in one pass with a memory of 500, as in Mammoth (Buzzega et al. 2020): 10 new rows and 10 old ones a step.
data: mnist
tasks: 5
generator: none
addons: [rehearsal]
solver: mlp
mlp: {hidden: [100, 100]}
solver.epochs: 1
solver.batch_size: 20
solver.optimiser: sgd
solver.momentum: 0
solver.lr: 0.1
solver.schedule: constant
replay: {share: 0.5}
rehearsal: {budget: 500, selection: reservoir}
agem: {budget: 500, selection: reservoir}
der: {budget: 500, selection: reservoir}
er-ace: {budget: 500, selection: reservoir}
