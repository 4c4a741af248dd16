"""iCaRL (Rebuffi et al. 2017)."""

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Classifier, ExemplarKeeper, Lesson, Output, Plan, Renumbering, Selection, Step

SHARPNESS = 20.0  # turns similarities into usable probabilities; predictions do not depend on it


class ICaRL(ExemplarKeeper):
    """Herded exemplars, sigmoid distillation, and prediction by the nearest mean of exemplars."""

    class Config(ExemplarKeeper.Config):
        selection: Selection = "herding"
        temperature: PositiveFloat = 2.0  # softens the old network's sigmoids; the paper has 1

    config: Config
    scenarios = ("class",)
    scenario_reason = "it compares class means across tasks"
    terms = ("icarl",)
    merges = True
    means: Tensor

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the exemplars", "the readout", "the distillation term"}

    def build(self, classifier: Classifier) -> None:
        super().build(classifier)
        self.register_buffer("means", torch.empty(0))

    def begin_task(self, lesson: Lesson) -> Plan:
        self.means = self.means[:0]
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
        features = F.normalize(lesson.infer(self.store.rows).features, dim=1)
        membership = F.one_hot(lesson.syllabus.output_of[self.store.conditions], len(lesson.syllabus.outputs)).T.float()
        self.means = F.normalize(membership @ features, dim=1)

    def readout(self, output: Output) -> Tensor:
        """Among unit vectors, the nearest is the one with the largest product."""
        if len(self.means) != output.logits.shape[1]:  # in mid-task there are no means yet
            return output.logits
        return SHARPNESS * F.normalize(output.features, dim=1) @ self.means.T

    def renumber(self, change: Renumbering) -> None:
        super().renumber(change)
        self.means = self.means[change.outputs]
