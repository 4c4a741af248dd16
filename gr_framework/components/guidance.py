"""Guided replay (GUIDE, Cywiński et al. 2024): samples of old classes near the boundary that is being forgotten."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gr_framework.components.lesson import Lesson
from gr_framework.components.sampler import Sampler
from gr_framework.training.losses import MASKED


@dataclass(frozen=True)
class Guide:
    """Draws from the teacher's generator, with the help of the solver as it is at this step."""

    lesson: Lesson
    generator: Sampler

    def draw(self, conditions: Tensor) -> Tensor:
        """For each condition, the most confusable of `replay.candidates` samples."""
        settings = self.lesson.replay
        slope = self.slope if settings.steer else None
        if settings.candidates == 1:
            return self.generator.draw(conditions, slope=slope)
        repeated = conditions.repeat_interleave(settings.candidates)
        x = self.generator.draw(repeated, slope=slope)
        logits = self.lesson.classifier.infer(x, self.lesson.syllabus.task_of[repeated]).logits
        best = self._confusion(logits, repeated).view(len(conditions), -1).argmax(1)
        return x[best + settings.candidates * torch.arange(len(best), device=best.device)]

    def slope(self, x: Tensor, conditions: Tensor) -> Tensor:
        """The direction that makes each row more confusable, with a root mean square of `replay.steer`."""
        classifier, x = self.lesson.classifier, x.detach().requires_grad_()
        with torch.enable_grad(), classifier.evaluating():
            logits = classifier(x, classifier.syllabus.task_of[conditions]).logits
            (gradient,) = torch.autograd.grad(self._confusion(logits, conditions).sum(), x)
        size = gradient.square().mean(list(range(1, x.ndim)), keepdim=True).sqrt()
        return self.lesson.replay.steer * gradient / size.clamp(min=1e-20)

    def _confusion(self, logits: Tensor, conditions: Tensor) -> Tensor:
        """Each row's log-probability of the likeliest of this task's classes, its own aside."""
        syllabus = self.lesson.syllabus
        new = syllabus.output_of[syllabus.old_conditions :]
        rivals = logits.float().log_softmax(1).index_select(1, new)
        return rivals.masked_fill(syllabus.output_of[conditions, None] == new, MASKED).amax(1)
