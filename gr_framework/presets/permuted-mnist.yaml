# Ten permutations of MNIST's pixels, domain-incremental: the mixture's likelihood picks a small network for each.
data: mnist
stream: permuted
scenario: domain
tasks: 10
generator: mixture
mixture: {clusters: 22, rank: 10}
solver: [experts, mlp]
solver.steps: 2400
solver.lr: 2e-3
solver.noise: 0.1
solver.label_smoothing: 0.1
experts: {lr: 4e-3, noise: 0.2}
# The rest is for one network on replayed rows: --solver mlp.
mlp: {hidden: [1000, 1000]}
replay: {share: 0.7, labels: soft, temperature: 1}
