"""The importance penalty that L2, EWC and MAS share."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from gr_framework import Addon, Lesson, Plan, Scholar, Step


class _Quadratic(torch.autograd.Function):
    """sum(F * (theta - anchor)^2) / 2. Autograd's own version takes twice the passes over memory."""

    @staticmethod
    def forward(context: Any, theta: Tensor, anchor: Tensor, importance: Tensor) -> Tensor:
        distance = theta - anchor
        context.pull = importance * distance
        return distance.mul_(context.pull).sum() / 2

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        return context.pull * upstream[0], None, None


class Spring(nn.Module):
    """Holds one parameter near its anchor, each element as firmly as its importance says."""

    anchor: Tensor
    importance: Tensor

    def __init__(self, parameter: Tensor) -> None:
        super().__init__()
        self.register_buffer("anchor", torch.zeros_like(parameter))
        self.register_buffer("importance", torch.zeros_like(parameter))

    def grow(self, parameter: Tensor) -> None:
        """New rows of the head are free."""
        if len(parameter) > len(self.anchor):
            free = torch.zeros_like(parameter[len(self.anchor) :])
            self.anchor, self.importance = torch.cat([self.anchor, free]), torch.cat([self.importance, free])

    def forward(self, parameter: Tensor) -> Tensor:
        return _Quadratic.apply(parameter, self.anchor, self.importance)


class Penalty(Addon):
    """(strength / 2) * sum_i F_i (theta_i - anchor_i)^2. A subclass says what F is."""

    class Config(Addon.Config):
        strength: NonNegativeFloat

    config: Config
    needs_old_rows = True
    factor = 1.0

    def measure(self, lesson: Lesson) -> list[Tensor]:
        """This task's importance for each of the solver's parameters."""
        raise NotImplementedError

    def consolidate(self, spring: Spring, parameter: Tensor, importance: Tensor) -> None:
        raise NotImplementedError

    def build(self, scholar: Scholar) -> None:
        self.springs = nn.ModuleList(Spring(parameter) for parameter in scholar.solver.parameters())

    def begin_task(self, lesson: Lesson) -> Plan:
        for spring, parameter in self._pairs(lesson):
            spring.grow(parameter)
        return Plan()

    def loss(self, step: Step) -> dict[str, Tensor]:
        if step.lesson.teacher is None or not self.config.strength:
            return {}
        energy = torch.stack([spring(parameter) for spring, parameter in self._pairs(step.lesson)]).sum()
        return {self.terms[0]: self.factor * self.config.strength * energy}

    def end_task(self, lesson: Lesson) -> None:
        for (spring, parameter), importance in zip(self._pairs(lesson), self.measure(lesson), strict=True):
            self.consolidate(spring, parameter.detach().clone(), importance)

    def _pairs(self, lesson: Lesson) -> list[tuple[Any, Tensor]]:
        return list(zip(self.springs, lesson.scholar.solver.parameters(), strict=True))
