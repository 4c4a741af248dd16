# wandb sweep scripts/sweep.yaml
program: scripts/train_scholar.py
method: bayes
metric: {name: final_accuracy, goal: maximize}
command: ["${env}", "${interpreter}", "${program}", "--data=digits", "--validation", "${args}"]
parameters:
  generator: {values: [vae, gan, diffusion, mixture]}
  replay.symmetry: {min: 0.0, max: 1.0}
  replay.labels: {values: [condition, soft, hard]}
  solver.lr: {distribution: log_uniform_values, min: 0.0003, max: 0.01}
