scenario: class
stream: split
tasks:
- 2
shots: null
order_seed: null
preset: vectors
data: noise.npz
from: null
validation: false
generator: mixture
solver: mlp
addons: []
encoder: none
seed: 0
device: auto
cache: null
show_real: null
snapshot_seconds: 60.0
replay:
  share: classes
  weight: null
  on_top: false
  labels: auto
  temperature: 2.0
  pool: null
  refresh: null
  symmetry: 0.5
  exemplars: replay
mixture:
  match_tones: true
  clusters: 16
  rank: 2
  rows_per_cluster: 30
  shared: 0.0
  temperature: 1.0
mlp:
  shift: 0
  flip: false
  rotate: 0.0
  zoom: 0.0
  elastic: 0.0
  noise: 0.1
  steps: 20
  first_steps: null
  batch_size: 128
  lr: 0.002
  first_lr: null
  schedule: cosine
  milestones:
  - 0.6
  - 0.8
  milestone_factor: 0.1
  optimiser: adam
  momentum: 0.9
  beta2: 0.999
  weight_decay: 0.0
  average: 0.0
  mixed_precision: false
  label_smoothing: 0.0
  hidden:
  - 6
  dropout: 0.0
wandb:
  mode: auto
  project: null
  entity: null
  group: null
  images: null
