# Small colour images with no pretraining: a Gaussian for each class over features that the first task teaches.
preset: photos
encoder: [patches, trained]
patches: {filters: 640, features: 3072, flip: true}
trained.flip: true
mixture: {rank: 44, own_axes: 0.04, shared: 0}
