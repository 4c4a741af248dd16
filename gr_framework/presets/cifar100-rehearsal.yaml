# CIFAR-100 in ten tasks, rehearsing 2,000 real images, sized for a CPU.
data: cifar100
tasks: 10
order_seed: 1993
generator: none
addons: rehearsal
solver: quick-resnet
quick-resnet: {channels: [64, 128, 256]}
solver.steps: 2500
solver.batch_size: 64
solver.first_lr: 8e-3
solver.lr: 5e-3
solver.weight_decay: 0.1
solver.label_smoothing: 0.1
solver.shift: 2
solver.flip: true
solver.mixed_precision: true
replay: {share: 0.35}
