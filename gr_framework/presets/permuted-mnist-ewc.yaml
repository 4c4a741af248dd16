# Ten permutations of MNIST's pixels with EWC, domain-incremental.
preset: permuted-mnist
generator: none
addons: ewc
ewc: {strength: 100, samples: 6000, expectation: sampled}
mlp.dropout: 0.3
solver.steps: 500
