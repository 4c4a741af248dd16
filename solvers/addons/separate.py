"""Separate losses for real rows and for samples, so that looking real says nothing about a row's class."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Addon, Batch, Classifier, Lesson, Output, Plan, Renumbering, Step, spread

EXCLUDED = -1e4  # the logit of a class that does not compete
MEASURED_ROWS = 512  # of a task, for its confidence


def view_logits(classifier: Classifier, features: Tensor) -> Tensor:
    """Each view's score for being each view of each class: (n, features) -> (n, views, outputs, views).

    The solver's own logit for a class is the mean over the views that match.
    """
    head, views = classifier.solver.head, classifier.solver.views
    weight = head.weight.view(len(head.weight) * views, -1)
    products = F.linear(features.view(len(features), views, -1), weight).float()
    return views * products.unflatten(2, (-1, views)) + head.bias[:, None]


def view_losses(logits: Tensor, targets: Tensor, smoothing: float, competing: Tensor | None = None) -> Tensor:
    """Each row's cross-entropy, where every view of every `competing` output is a class of its own."""
    competing = torch.ones_like(logits[0, 0, :, 0], dtype=torch.bool) if competing is None else competing
    log_p = logits.masked_fill(~competing[:, None], EXCLUDED).flatten(2).log_softmax(2).view_as(logits)
    right = log_p.diagonal(dim1=1, dim2=3).mean(2).gather(1, targets[:, None])[:, 0]
    overall = (log_p.mean((1, 3)) * competing).sum(1) / competing.sum()
    return -torch.lerp(right, overall, smoothing)


def deviations(features: Tensor, targets: Tensor) -> Tensor:
    """How far each row is from the mean of its class, in this batch."""
    alike = (targets[:, None] == targets).to(features.dtype)
    return features - alike @ features / alike.sum(1, keepdim=True)


class Separate(Addon):
    """Real rows teach their own classes and hold the old logits; only samples compare all classes."""

    class Config(Addon.Config):
        hold: NonNegativeFloat = 1.5  # the weight of the squared error to the teacher's logits
        compare: NonNegativeFloat = 0.2  # the weight of the cross-entropy over all classes
        contest: NonNegativeFloat = 0.05  # in its place, if real rows must stand in for samples of new classes
        balance: NonNegativeFloat = 0.5  # the share of a task's confidence that predictions leave out
        freeze_statistics: bool = False  # from the second task on, BatchNorm keeps the statistics that it has

    config: Config
    scenarios = ("class",)
    scenario_reason = "elsewhere a row competes only among its task's classes already"
    terms = ("hold",)
    merges = True
    confidence: Tensor  # for each output, the mean logit that its task's real rows gave their own classes

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the distillation term", "the readout"}

    def build(self, classifier: Classifier) -> None:
        self.register_buffer("confidence", torch.empty(0))

    def renumber(self, change: Renumbering) -> None:
        self.confidence = self._confidence_of(len(change.destinations))[change.outputs]

    def readout(self, output: Output) -> Tensor:
        """An easy task's logits run high, on other tasks' rows too. Between Gaussians, the boundary is halfway."""
        return output.logits - self.config.balance * self._confidence_of(output.logits.shape[1])

    def end_task(self, lesson: Lesson) -> None:
        syllabus = lesson.syllabus
        rows = lesson.rows[spread(lesson.rows.evenly(), MEASURED_ROWS).to(lesson.device)]
        own = lesson.infer(rows).logits.gather(1, syllabus.output_of[rows.conditions, None]).mean()
        self.confidence = torch.cat([self.confidence, own.expand(len(syllabus.outputs) - len(self.confidence))])

    def begin_task(self, lesson: Lesson) -> Plan:
        return Plan(supervised=0, freeze_statistics=self.config.freeze_statistics and lesson.teacher is not None)

    def loss(self, step: Step) -> dict[str, Tensor]:
        lesson, batch, real = step.lesson, step.batch, step.batch.mix.real
        syllabus, smoothing = lesson.syllabus, lesson.classifier.solver.config.label_smoothing
        logits = view_logits(lesson.classifier, step.output.features)
        own = syllabus.output_of[syllabus.old_conditions :]
        in_task = torch.zeros_like(logits[0, 0, :, 0], dtype=torch.bool).index_fill_(0, own, True)
        old_share, terms = syllabus.old_share("classes"), {}
        if real and (len(own) * logits.shape[1] > 1 or lesson.teacher is None):
            terms["own"] = (1 - old_share) * view_losses(logits[:real], batch.targets[:real], smoothing, in_task).mean()
        if lesson.teacher is None:
            return terms

        symmetric = batch.mix.generated_new > 0
        if len(own) < len(in_task):
            held = real if symmetric and real else len(logits)
            with torch.no_grad():
                taught = view_logits(lesson.teacher, lesson.teacher(batch.x[:held], batch.tasks[:held]).features)
            errors = (logits[:held, :, : syllabus.old_outputs] - taught).square().mean((0, 1, 3))
            terms["hold"] = self.config.hold * (errors * ~in_task[: syllabus.old_outputs]).mean()

        if batch.mix.old:
            if not symmetric:
                logits = view_logits(lesson.classifier, self._levelled(step.output.features.detach(), batch))
            losses = view_losses(logits, batch.targets, smoothing)
            old, new = losses[batch.mix.new :].mean(), losses[real if symmetric else 0 : batch.mix.new]
            weight = self.config.compare if symmetric else self.config.contest
            terms["compare"] = weight * (torch.lerp(new.mean(), old, old_share) if len(new) else old)
        return terms

    def _confidence_of(self, outputs: int) -> Tensor:
        """Those that are not measured yet get the mean of the others."""
        usual = self.confidence.sum() / max(len(self.confidence), 1)
        return torch.cat([self.confidence, usual.expand(outputs - len(self.confidence))])

    def _levelled(self, features: Tensor, batch: Batch) -> Tensor:
        """With no samples of the new classes, the head alone compares real rows with old samples.

        Samples vary less than real rows, which would hand the space between them to the new classes.
        So each takes on a real row's deviation from its class.
        """
        real = batch.mix.real
        if not real:
            return features
        donors = torch.randint(real, (len(features) - real,), device=features.device)
        return torch.cat([features[:real], features[real:] + deviations(features[:real], batch.targets[:real])[donors]])
