from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from gr_framework.components.classifier import Output
from gr_framework.components.lesson import Lesson
from gr_framework.components.replay import Batch
from gr_framework.devices import average_across_ranks
from gr_framework.training.losses import MASKED, cross_entropy, distillation


@dataclass(frozen=True)
class Step:
    """One solver step, after its forward pass. Logits are raw: unmasked and uncorrected."""

    lesson: Lesson
    batch: Batch
    output: Output

    @property
    def index(self) -> int:
        return self.batch.index

    @cached_property
    def row_losses(self) -> Tensor:
        """Each row's cross-entropy with its label, or its distillation loss if it has a soft target."""
        classifier, batch, hard = self.lesson.classifier, self.batch, self.batch.hard_rows
        logits = classifier.within_task(self.output.logits, batch.tasks)
        losses = cross_entropy(logits[:hard], batch.targets[:hard], classifier.solver.config.label_smoothing)
        if batch.soft_targets is None:
            return losses
        return torch.cat([losses, distillation(logits[hard:], batch.soft_targets, self.lesson.replay.temperature)])

    @property
    def task_loss(self) -> Tensor:
        """The loss on labels and replay, without any add-on's terms."""
        return (self.row_losses * self.batch.weights).sum()

    def without(self, excluded: Tensor) -> "Step":
        """The same step, in whose losses the outputs marked in this (rows, outputs) mask do not compete."""
        return replace(self, output=self.output._replace(logits=self.output.logits.masked_fill(excluded, MASKED)))

    def gradients(self, loss: Tensor) -> list[Tensor]:
        """The gradient of `loss` alone for each of the solver's parameters, the same in every process."""
        parameters = list(self.lesson.classifier.solver.parameters())
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        gradients = torch.autograd.grad(loss, trained, retain_graph=True, materialize_grads=True)
        average_across_ranks(gradients)
        found = dict(zip(trained, gradients, strict=True))
        return [found[parameter] if parameter in found else torch.zeros_like(parameter) for parameter in parameters]

    @cached_property
    def teacher_output(self) -> Output:
        assert self.lesson.teacher is not None
        with torch.no_grad():
            return self.lesson.teacher(self.batch.x, self.batch.tasks)

    def distil_old_outputs(self, temperature: float) -> Tensor:
        """The distillation loss of each of the `hard_rows`, summed over the teacher's heads.

        The other rows are distilled already, by replay.
        """
        teacher, rows = self.lesson.teacher, self.batch.hard_rows
        assert teacher is not None
        targets = teacher.read_out(self.teacher_output)[:rows]
        logits = self.output.logits[:rows, : targets.shape[1]]
        heads = zip(logits.split(teacher.syllabus.heads, 1), targets.split(teacher.syllabus.heads, 1), strict=True)
        return torch.stack([distillation(*head, temperature) for head in heads]).sum(0)
