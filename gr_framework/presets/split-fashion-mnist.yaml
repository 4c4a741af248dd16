# Split Fashion-MNIST.
preset: pixels
data: fashion-mnist
tasks: 5
