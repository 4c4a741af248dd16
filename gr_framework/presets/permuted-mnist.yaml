# Ten permutations of MNIST's pixels, domain-incremental.
data: mnist
stream: permuted
scenario: domain
tasks: 10
generator: mixture
mixture: {clusters: 22, rank: 10}
solver: mlp
mlp: {hidden: [1000, 1000]}
solver.steps: 2400
replay: {share: 0.7, labels: soft, temperature: 1}
solver.lr: 2e-3
solver.noise: 0.1
solver.label_smoothing: 0.1
