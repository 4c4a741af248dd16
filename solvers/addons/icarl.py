"""iCaRL (Rebuffi et al. 2017)."""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Lesson, Plan, Scholar, Step
from gr_framework.components.addon import Output
from solvers.addons.exemplars import features_of
from solvers.addons.rehearsal import Rehearsal

SHARPNESS = 20.0  # turns similarities into usable probabilities; predictions do not depend on it


class ICaRL(Rehearsal):
    """Herded exemplars, sigmoid distillation, and prediction by the nearest mean of exemplars."""

    class Config(Rehearsal.Config):
        selection: Literal["random", "herding"] = "herding"
        temperature: PositiveFloat = 2.0  # softens the old network's sigmoids; the paper has 1

    config: Config
    scenarios = ("class",)
    scenario_reason = "it compares class means across tasks"
    terms = ("icarl",)
    means: Tensor

    def owns(self, scholar: Scholar) -> set[str]:
        return {"the exemplars", "the readout", "the distillation term"}

    def begin_task(self, lesson: Lesson) -> Plan:
        # Outputs that this task does not teach take the old network's sigmoids as targets.
        self._distilled = torch.ones(lesson.syllabus.old_outputs, dtype=torch.bool, device=lesson.device)
        taught = lesson.syllabus.output_of[lesson.syllabus.old_conditions :]
        self._distilled[taught[taught < len(self._distilled)]] = False
        return Plan(stored=self.store.rows, supervised=0)

    def loss(self, step: Step) -> dict[str, Tensor]:
        logits = step.output.logits
        targets = F.one_hot(step.batch.targets, logits.shape[1]).float()
        if old := len(self._distilled):
            previous = (step.teacher_output.logits / self.config.temperature).sigmoid()
            targets[:, :old] = previous.where(self._distilled, targets[:, :old])
        errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)
        return {"icarl": (errors * step.batch.weights).sum()}

    def end_task(self, lesson: Lesson) -> None:
        super().end_task(lesson)
        features = F.normalize(features_of(lesson, self.store.rows), dim=1)
        membership = F.one_hot(lesson.syllabus.output_of[self.store.conditions]).T.float()
        self.register_buffer("means", F.normalize(membership @ features, dim=1))

    def readout(self, output: Output) -> Tensor:
        """Among unit vectors, the nearest is the one with the largest product."""
        return SHARPNESS * F.normalize(output.features, dim=1) @ self.means.T
