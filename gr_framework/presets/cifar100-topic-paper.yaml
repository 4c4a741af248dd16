# For a GPU: TOPIC's few-shot stream of CIFAR-100 with ResNet-18, and 70 epochs a task.
data: cifar100
tasks: [60, 5, 5, 5, 5, 5, 5, 5, 5]
shots: 5
generator: none
addons: topic
solver:
  name: resnet
  first_steps: 16380
  first_lr: 0.1
  steps: 70
  lr: 0.01
  optimiser: sgd
  weight_decay: 5e-4
  schedule: steps
  milestones: [0.57, 0.86]
  shift: 4
  flip: true
resnet: {channels: [64, 128, 256, 512], blocks: 2, stem_stride: 1}
