"""The base of add-ons that hold each weight as firmly as it is important."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from gr_framework.components.addon import Addon, Plan
from gr_framework.components.classifier import Classifier
from gr_framework.components.lesson import Lesson
from gr_framework.components.step import Step
from gr_framework.data.syllabus import Renumbering


class _Quadratic(torch.autograd.Function):
    """sum(F * (theta - anchor)^2) / 2 over all parameters. Autograd's own takes twice the passes over memory."""

    @staticmethod
    def forward(context: Any, anchors: list[Tensor], importances: list[Tensor], *thetas: Tensor) -> Tensor:
        distances = torch._foreach_sub(thetas, anchors)
        context.pulls = torch._foreach_mul(distances, importances)
        torch._foreach_mul_(distances, context.pulls)
        return torch.stack([each.sum() for each in distances]).sum() / 2

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(context.pulls, upstream[0])


class Spring(nn.Module):
    """Holds one parameter near its anchor, each element as firmly as its importance says."""

    anchor: Tensor
    importance: Tensor

    def __init__(self, parameter: Tensor, of_head: bool = False) -> None:
        super().__init__()
        self.of_head = of_head
        self.register_buffer("anchor", torch.zeros_like(parameter))
        self.register_buffer("importance", torch.zeros_like(parameter))

    def grow(self, parameter: Tensor) -> None:
        """New rows of the head are free."""
        if self.of_head:
            free = torch.zeros_like(parameter[len(self.anchor) :])
            self.anchor, self.importance = torch.cat([self.anchor, free]), torch.cat([self.importance, free])

    def forward(self, parameter: Tensor) -> Tensor:
        return _Quadratic.apply([self.anchor], [self.importance], parameter)


class Penalty(Addon):
    """(strength / 2) * sum_i F_i (theta_i - anchor_i)^2. Write `measure`, and name the term in `terms`."""

    class Config(Addon.Config):
        strength: NonNegativeFloat

    config: Config
    needs_old_rows = True
    merges = True
    factor = 1.0  # 2 where a paper's penalty has no half

    def measure(self, lesson: Lesson) -> list[Tensor]:
        """This task's importance for each of the solver's parameters."""
        raise NotImplementedError

    def consolidate(self, spring: Spring, parameter: Tensor, importance: Tensor) -> None:
        """By default, importance adds up over the tasks, and the anchor is the latest weight."""
        spring.anchor, spring.importance = parameter, spring.importance + importance

    def build(self, classifier: Classifier) -> None:
        head = set(classifier.solver.head.parameters())
        self.springs: Any = nn.ModuleList(Spring(each, each in head) for each in classifier.solver.parameters())

    def begin_task(self, lesson: Lesson) -> Plan:
        for spring, parameter in self._pairs(lesson):
            spring.grow(parameter)
        return Plan()

    def loss(self, step: Step) -> dict[str, Tensor]:
        if step.lesson.teacher is None or not self.config.strength:
            return {}
        springs, parameters = zip(*(pair for pair in self._pairs(step.lesson) if pair[1].requires_grad), strict=True)
        anchors, importances = [each.anchor for each in springs], [each.importance for each in springs]
        energy = _Quadratic.apply(anchors, importances, *parameters)
        return {self.terms[0]: self.factor * self.config.strength * energy}

    def end_task(self, lesson: Lesson) -> None:
        for (spring, parameter), importance in zip(self._pairs(lesson), self.measure(lesson), strict=True):
            self.consolidate(spring, parameter.detach().clone(), importance)

    def renumber(self, change: Renumbering) -> None:
        for spring in self.springs:
            if spring.of_head:
                spring.anchor, spring.importance = spring.anchor[change.outputs], spring.importance[change.outputs]

    def _pairs(self, lesson: Lesson) -> list[tuple[Spring, Tensor]]:
        return list(zip(self.springs, lesson.classifier.solver.parameters(), strict=True))
