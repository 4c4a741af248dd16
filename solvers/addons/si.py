from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from gr_framework import Lesson, Penalty, Plan, Step


class SI(Penalty):
    """Synaptic Intelligence (Zenke et al. 2017): holds each weight as firmly as its moves lowered the loss."""

    class Config(Penalty.Config):
        strength: NonNegativeFloat = 30.0
        damping: PositiveFloat = 0.1  # the paper's xi

    config: Config
    terms = ("si",)
    factor = 2.0

    def begin_task(self, lesson: Lesson) -> Plan:
        self._start = _weights(lesson)
        self.work = torch.nn.Buffer(torch.zeros_like(self._start))  # a buffer, so that a resumed task keeps it
        return super().begin_task(lesson)

    def loss(self, step: Step) -> dict[str, Tensor]:
        self._gradient = torch.cat([each.flatten() for each in step.gradients(step.task_loss)])
        return super().loss(step)

    @contextmanager
    def around_update(self, lesson: Lesson, step: int) -> Iterator[None]:
        before = _weights(lesson)
        yield
        self.work.addcmul_(self._gradient, before - _weights(lesson))

    def measure(self, lesson: Lesson) -> list[Tensor]:
        # Negative work counts as none, or the penalty would push a weight away without end.
        importance = self.work.clamp(min=0) / ((_weights(lesson) - self._start).square() + self.config.damping)
        del self.work, self._start, self._gradient
        parameters = list(lesson.classifier.solver.parameters())
        return list(map(Tensor.view_as, importance.split([each.numel() for each in parameters]), parameters))


def _weights(lesson: Lesson) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in lesson.classifier.solver.parameters()])
