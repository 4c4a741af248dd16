"""AdamW and SGD through torch's functional interface. Its classes import the compiler: see docs/speed.md."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from gr_framework.options import Training

WARM_UP = 0.1


def learning_rate(settings: Training, step: int) -> float:
    progress = (step + 0.5) / settings.steps
    if settings.schedule == "cosine":
        return settings.lr * min(progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
    drops = sum(progress > milestone for milestone in settings.milestones) if settings.schedule == "steps" else 0
    return settings.lr * settings.milestone_factor**drops


class Optimiser:
    """For one group of parameters, which learn at `rate` times the learning rate."""

    def __init__(self, parameters: Sequence[Tensor], settings: Training, rate: float = 1.0) -> None:
        self.parameters, self.settings, self.rate = list(parameters), settings, rate
        self.means = [torch.zeros_like(p) for p in parameters]
        self.squares = [torch.zeros_like(p) for p in parameters if settings.optimiser == "adam"]
        self.counts = [p.new_zeros(()) for p in parameters]

    @property
    def state(self) -> list[Tensor]:
        return [*self.means, *self.squares, *self.counts]

    @torch.no_grad()
    def update(self, step: int) -> None:
        settings, lr = self.settings, self.rate * learning_rate(self.settings, step)
        gradients: Any = [parameter.grad for parameter in self.parameters]
        shared: dict[str, Any] = {"lr": lr, "weight_decay": settings.weight_decay, "fused": True, "maximize": False}
        if settings.optimiser == "adam":
            shared |= {"beta1": settings.momentum, "beta2": settings.beta2, "eps": 1e-8, "amsgrad": False}
            adamw(self.parameters, gradients, self.means, self.squares, [], self.counts, **shared)
        else:
            momenta: Any = self.means if settings.momentum else [None] * len(self.means)
            sgd(self.parameters, gradients, momenta, momentum=settings.momentum, dampening=0, nesterov=False, **shared)
