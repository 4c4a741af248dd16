# Split MNIST at its most accurate.
preset: pixels
data: mnist
tasks: 5
solver: {shift: 2, rotate: 12, zoom: 0.1, elastic: 1.2}
