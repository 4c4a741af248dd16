# Adds classes to a network by inverting it: what Scholar.from_classifier starts from.
generator: inversion
addons: separate
# How confident the network was on its own rows is unknown, so there is nothing to balance against.
separate: {hold: 3, contest: 1, balance: 0, freeze_statistics: true}
solver: {name: quick-resnet, steps: 300, batch_size: 128, lr: 4e-3, mixed_precision: true}
replay: {share: 0.5, pool: 4000}
inversion: {mixed_precision: true}
