import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from gr_framework import Lesson, Penalty, Spring


class L2(Penalty):
    """Holds every weight equally near its value after the previous task."""

    class Config(Penalty.Config):
        strength: NonNegativeFloat = 0.03

    terms = ("l2",)

    def measure(self, lesson: Lesson) -> list[Tensor]:
        return [torch.ones_like(parameter) for parameter in lesson.classifier.solver.parameters()]

    def consolidate(self, spring: Spring, parameter: Tensor, importance: Tensor) -> None:
        spring.anchor, spring.importance = parameter, importance
