# CIFAR-100 as 60 classes and then eight tasks of 5-way 5-shot with TOPIC, sized for a CPU.
data: cifar100
tasks: [60, 5, 5, 5, 5, 5, 5, 5, 5]
shots: 5
generator: none
addons: [topic, slow-shared]
solver: quick-resnet
quick-resnet: {channels: [64, 128, 256]}
solver.first_steps: 16000
solver.first_lr: 6e-3
solver.steps: 60
solver.lr: 8e-3
solver.batch_size: 64
solver.weight_decay: 0.1
solver.label_smoothing: 0.1
solver.shift: 3
solver.flip: true
solver.mixed_precision: true
slow-shared.rate: 0.01
replay: {share: 0.8}
