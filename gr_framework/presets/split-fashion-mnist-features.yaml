# Split Fashion-MNIST, on the features of a dictionary of patches.
preset: grey-features
data: fashion-mnist
tasks: 5
