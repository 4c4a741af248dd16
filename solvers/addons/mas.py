"""Memory aware synapses (Aljundi et al. 2018)."""

from pathlib import Path

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from gr_framework import Lesson, Scholar, ScholarError
from gr_framework.data.arrays import read_unlabelled
from gr_framework.data.syllabus import Syllabus
from solvers.addons.penalty import Penalty, Spring
from solvers.addons.sensitivity import mean_sensitivity, some_rows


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

    def check(self, scholar: Scholar, syllabus: Syllabus) -> None:
        if self.config.hebbian and any(hasattr(layer, "running_mean") for layer in scholar.solver.modules()):
            raise ScholarError("Hebb's rule needs plain ReLU layers, and this solver normalises; use --solver mlp")
        if self.config.unlabelled:
            scholar.encode(read_unlabelled(self.config.unlabelled)[:1])

    def measure(self, lesson: Lesson) -> list[Tensor]:
        """Omega = mean over rows of |d |f(x)|^2 / d theta|, for the network or for each layer."""

        def signals(logits: Tensor, outputs: list[Tensor]) -> list[list[Tensor]]:
            if not self.config.hebbian:
                return [list(torch.autograd.grad(logits.square().sum(), outputs))]
            *hidden, head = outputs
            return [[*(2 * output.relu() for output in hidden), *torch.autograd.grad(logits.square().sum(), head)]]

        x = some_rows(lesson.rows, self.config.samples)
        if self.config.unlabelled:
            x = lesson.scholar.encode(read_unlabelled(self.config.unlabelled)).values
        return mean_sensitivity(lesson, x, signals, torch.abs)

    def consolidate(self, spring: Spring, parameter: Tensor, importance: Tensor) -> None:
        spring.anchor, spring.importance = parameter, spring.importance + importance
