"""A greedy sampler and a dumb learner (Prabhu et al. 2020)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gr_framework import BelowOne, Classifier, ExemplarKeeper, Fraction, Lesson, Plan, Step


def random_boxes(x: Tensor) -> Tensor:
    """For each row, a mask for CutMix (Yun et al. 2019): a box in an image, or a random share of a vector."""
    areas = torch.rand(len(x), 1, device=x.device)
    if x.ndim != 4:
        return (torch.rand_like(x.flatten(1)) < areas).view_as(x)
    offsets = (torch.linspace(0, 1, side, device=x.device) - torch.rand_like(areas) for side in x.shape[2:])
    down, across = (offset.abs() < areas.sqrt() / 2 for offset in offsets)
    return down[:, None, :, None] & across[:, None, None, :]


class GDumb(ExemplarKeeper):
    """Keeps a class-balanced store, and after each task trains a fresh solver on that alone."""

    class Config(ExemplarKeeper.Config):
        cutmix: Fraction = 0.5  # the share of the loss that is on rows with a piece of another pasted in
        average: BelowOne = 0.995  # averaging the weights does what the paper's annealing does, under any schedule

    config: Config
    merges = True

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the exemplars", "the replay", "the shared layers' updates", "the distillation term"}

    def begin_task(self, lesson: Lesson) -> Plan:
        self.refill(lesson, lesson.rows, self.capacity(lesson.classifier))
        self._start_again(lesson)
        every_row = torch.arange(len(lesson.rows), device=lesson.device)
        return Plan(every_row, self.store.rows, supervised=1 - self.config.cutmix, average=self.config.average)

    def end_task(self, lesson: Lesson) -> None:
        pass

    def loss(self, step: Step) -> dict[str, Tensor]:
        if not self.config.cutmix:
            return {}
        batch, classifier = step.batch, step.lesson.classifier
        x, targets, tasks = batch.x, batch.targets, batch.tasks
        boxes = random_boxes(x)
        logits = classifier(torch.where(boxes, x.roll(1, 0), x), tasks, step.index).logits
        own, pasted = (
            F.cross_entropy(classifier.within_task(logits, tasks.roll(shift)), targets.roll(shift), reduction="none")
            for shift in (0, 1)
        )
        pasted_share = boxes.flatten(1).float().mean(1)
        return {"cutmix": self.config.cutmix * (own + pasted_share * (pasted - own)).mean()}

    def _start_again(self, lesson: Lesson) -> None:
        """Back to the weights from before the first task, which may be pretrained, under a new head."""
        solver = lesson.classifier.solver
        solver.head.keep(torch.empty(0, dtype=torch.long, device=lesson.device))
        for index, values in enumerate(solver.state_dict().values()):
            if lesson.teacher is None:
                self.register_buffer(f"start{index}", values.clone())
            values.copy_(self.get_buffer(f"start{index}"))
        solver.head.grow(len(lesson.syllabus.outputs))
