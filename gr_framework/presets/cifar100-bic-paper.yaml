# For a GPU: BiC on CIFAR-100 with ResNet-32 and 250 epochs a task.
preset: cifar100-icarl-paper
addons: bic
solver:
  first_steps: 9750
  steps: 13250
  lr: 0.1
  weight_decay: 2e-4
  milestones: [0.4, 0.6, 0.8]
  milestone_factor: 0.1
