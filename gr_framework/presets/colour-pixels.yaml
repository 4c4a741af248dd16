# Small colour images, replayed as pixels for a network that learns from scratch.
generator: mixture
addons: separate
solver:
  name: quick-resnet
  first_steps: 1200
  steps: 750
  batch_size: 32
  lr: 4e-3
  weight_decay: 0.05
  label_smoothing: 0.1
  shift: 2
  flip: true
  mixed_precision: true
quick-resnet: {channels: [64, 192], cells: 2, turns: true}
replay: {share: 0.25, symmetry: 0.125}
mixture: {clusters: 10, rank: 60}
vae:
  network: conv
  channels: 32
  hidden: [256]
  latent: 64
  beta: 0.2
  feature_loss: 1
  steps: 700
  batch_size: 64
  old_batch_size: 32
  lr: 2e-3
  prior_clusters: 4
  mixed_precision: true
gan:
  network: conv
  channels: 24
  hidden: [256]
  critic_hidden: [128]
  latent: 64
  critic_steps: 2
  feature_loss: 30
  steps: 500
  batch_size: 32
  lr: 1e-3
  mixed_precision: true
diffusion:
  denoiser: unet
  channels: [48, 64]
  patch: 4
  predicts: clean
  steps: 500
  batch_size: 32
  old_batch_size: 16
  sampling_steps: 5
  distill_pool: 512
  mixed_precision: true
inversion: {steps: 250, batch_size: 32, mixed_precision: true}
