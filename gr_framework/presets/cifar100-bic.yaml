# CIFAR-100 in ten tasks with BiC and 2,000 exemplars, sized for a CPU.
preset: cifar100-rehearsal
addons: bic
