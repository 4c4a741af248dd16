"""Elastic weight consolidation (Kirkpatrick et al. 2017), and its online form (Schwarz et al. 2018)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from gr_framework import Classifier, Fraction, Lesson, ModuleSolver, Penalty, Spring
from solvers.addons.sensitivity import TaskLogits, mean_sensitivity, some_rows

MODULE_STRENGTH = 30.0  # a deep network has a far larger Fisher than a confident MLP, and 1e6 would stop it learning


class EWC(Penalty):
    """Holds each weight as firmly as its Fisher information says."""

    class Config(Penalty.Config):
        strength: NonNegativeFloat = 1e6
        online: bool = False
        decay: Fraction = 1.0  # online only
        samples: PositiveInt | None = 4000
        expectation: Literal["exact", "sampled"] = "exact"

    config: Config
    terms = ("ewc",)

    def build(self, classifier: Classifier) -> None:
        if isinstance(classifier.solver, ModuleSolver) and "strength" not in self.config.model_fields_set:
            self.config = self.config.model_copy(update={"strength": MODULE_STRENGTH})
        super().build(classifier)

    def measure(self, lesson: Lesson) -> list[Tensor]:
        """F = mean over rows of sum_c p(c|x) (d log p(c|x) / d theta)^2."""
        x = some_rows(lesson.rows, self.config.samples)
        return mean_sensitivity(TaskLogits(lesson), x, self.log_likelihoods, torch.square)

    def log_likelihoods(self, logits: Tensor) -> Tensor:
        """For each row, the terms whose squared gradients add up to its Fisher information."""
        log_p = logits.double().log_softmax(1)  # a confident row's gradient rounds to zero in float32
        p = log_p.detach().exp()
        return p.sqrt() * log_p if self.config.expectation == "exact" else log_p.gather(1, p.multinomial(1))

    def consolidate(self, spring: Spring, parameter: Tensor, importance: Tensor) -> None:
        if self.config.online:
            spring.anchor, spring.importance = parameter, self.config.decay * spring.importance + importance
        else:  # one quadratic per task adds up to one quadratic about their weighted mean
            total = spring.importance + importance
            spring.anchor = torch.lerp(spring.anchor, parameter, (importance / total).nan_to_num(1.0))
            spring.importance = total
