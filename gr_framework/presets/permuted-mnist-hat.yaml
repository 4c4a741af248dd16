# Ten permutations of MNIST's pixels with HAT, task-incremental.
preset: permuted-mnist
scenario: task
generator: none
addons: hat
hat: {sparsity: 1.5, embedding_rate: 5, renew: true}
solver: {steps: 1876, lr: 4e-3, noise: 0, label_smoothing: 0}
