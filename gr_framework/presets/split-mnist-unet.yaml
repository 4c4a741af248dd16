# Split MNIST with diffusion on diffusers' UNet2DModel, sized for a CPU.
preset: split-mnist
generator: diffusion
diffusion:
  denoiser: unet
  channels: [32, 48]
  patch: 4
  steps: 600
  batch_size: 32
  old_batch_size: 24
  lr: 3e-3
  sampling_steps: 6
  distill_pool: 256
replay: {pool: 4000}
