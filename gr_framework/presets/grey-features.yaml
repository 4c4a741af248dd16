# Small grey images with no pretraining: Gaussians for each class over the features of a dictionary of patches.
preset: photos
encoder: patches
patches: {filters: 256, cells: 6, features: 2560}
mixture: {clusters: 5, rank: 64, rows_per_cluster: 500, shared: 0}
