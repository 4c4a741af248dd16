# For a GPU: CIFAR-10 in five tasks, replaying pixels from a diffusion UNet for a ResNet-18.
data: cifar10
tasks: 5
generator: diffusion
diffusion:
  denoiser: unet
  channels: [128, 256, 256]
  depth: 2
  patch: 1
  steps: 30000
  lr: 2e-4
  average: 0.999
  sampler: dpm-solver
  sampling_steps: 20
  distill_pool: 20000
  match_tones: false
  mixed_precision: true
solver:
  name: resnet
  steps: 8000
  optimiser: sgd
  lr: 0.1
  weight_decay: 5e-4
  label_smoothing: 0.1
  shift: 4
  flip: true
  mixed_precision: true
resnet: {channels: [64, 128, 256, 512], blocks: 2, stem_stride: 1}
replay: {pool: 50000, symmetry: 0.5}
