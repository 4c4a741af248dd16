"""Memory aware synapses (Aljundi et al. 2018)."""

from pathlib import Path

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from gr_framework import Classifier, Lesson, Penalty, Plan, ScholarError, Syllabus
from solvers.addons.sensitivity import TaskLogits, mean_sensitivity, some_rows
from solvers.addons.tracing import CONVOLUTIONS, LINEAR


def squared_norm(logits: Tensor) -> Tensor:
    return logits.square().sum(1, keepdim=True)


class MAS(Penalty):
    """Holds each weight as firmly as the output depends on it. Needs no labels."""

    class Config(Penalty.Config):
        strength: NonNegativeFloat = 0.01
        hebbian: bool = False
        samples: PositiveInt | None = 4000
        unlabelled: Path | None = None  # an .npz file with an array `x`

    config: Config
    terms = ("mas",)
    factor = 2.0  # the paper's penalty has no half

    def check(self, classifier: Classifier, syllabus: Syllabus) -> None:
        for layer in classifier.solver.modules() if self.config.hebbian else ():
            has_state = list(layer.parameters(recurse=False)) or hasattr(layer, "running_mean")
            if has_state and type(layer) not in (*LINEAR, *CONVOLUTIONS):
                raise ScholarError(
                    f"Hebb's rule needs plain ReLU layers, and this solver has a {type(layer).__name__}; "
                    "use --solver mlp, or set hebbian=false"
                )
        if self.config.unlabelled and not self.config.unlabelled.exists():
            raise ScholarError(f"mas.unlabelled={self.config.unlabelled} does not exist")

    def begin_task(self, lesson: Lesson) -> Plan:
        self._x = lesson.encode(self.config.unlabelled) if self.config.unlabelled else None  # fails before training
        return super().begin_task(lesson)

    def measure(self, lesson: Lesson) -> list[Tensor]:
        """Omega = mean over rows of |d |f(x)|^2 / d theta|, for the network or for each layer."""
        x, self._x = some_rows(lesson.rows, self.config.samples) if self._x is None else self._x, None
        return mean_sensitivity(TaskLogits(lesson), x, squared_norm, torch.abs, self.config.hebbian)
