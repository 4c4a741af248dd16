# Split MNIST at its most accurate.
preset: pixels
data: mnist
tasks: 5
solver: {shift: 1, rotate: 12, zoom: 0.1, elastic: 0.8}
