# For a GPU: iCaRL on CIFAR-100 with ResNet-32 and the authors' 70 epochs a task.
data: cifar100
tasks: 10
order_seed: 1993
generator: none
addons: icarl
icarl.temperature: 1
replay: {exemplars: merge}
solver:
  name: resnet
  first_steps: 2730
  steps: 3780
  optimiser: sgd
  # Their rate of 2 and their decay, converted from a mean over 100 outputs to our sum.
  lr: 0.02
  weight_decay: 2e-3
  schedule: steps
  milestones: [0.7, 0.9]
  milestone_factor: 0.2
  shift: 4
  flip: true
resnet: {channels: [16, 32, 64], blocks: 5, stem_stride: 1}
