# CIFAR-100 in ten tasks with iCaRL and 2,000 exemplars, sized for a CPU.
preset: cifar100-rehearsal
addons: icarl
icarl.temperature: 1
