# For a GPU: cifar10-pixels with a large diffusion UNet and a wider network.
preset: cifar10-pixels
generator: diffusion
diffusion:
  channels: [128, 256, 256]
  depth: 2
  patch: 1
  predicts: v
  steps: 30000
  batch_size: 128
  old_batch_size: 128
  lr: 2e-4
  average: 0.999
  sampler: dpm-solver
  sampling_steps: 20
  distill_pool: 20000
  match_tones: false
solver: {first_steps: 8000, steps: 8000, batch_size: 128, lr: 2e-3, shift: 4}
quick-resnet: {channels: [256, 512]}
# Better samples can carry more of the load.
separate: {hold: 0.5, compare: 1}
replay: {share: 0.4, symmetry: 0.25, pool: 50000}
