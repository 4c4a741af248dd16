# CIFAR-100 as 60 classes and then eight tasks of 5-way 5-shot, replaying features learned on the 60.
data: cifar100
tasks: [60, 5, 5, 5, 5, 5, 5, 5, 5]
shots: 5
encoder: trained
trained:
  channels: [64, 128, 256]
  steps: 16000
  lr: 6e-3
  batch_size: 64
  weight_decay: 0.1
  label_smoothing: 0.1
  shift: 3
  flip: true
  mixed_precision: true
generator: mixture
mixture: {clusters: 1, rank: 128, shared: 1, borrow: true}
solver: {name: mlp, steps: 1000, batch_size: 512, lr: 1e-2}
mlp: {hidden: []}
replay: {symmetry: 1}
