# Small grey images with no pretraining: Gaussians for each class over the features of a dictionary of patches.
preset: photos
encoder: patches
patches: {filters: 192, features: 1536}
mixture: {clusters: 4, rows_per_cluster: 500, shared: 0}
