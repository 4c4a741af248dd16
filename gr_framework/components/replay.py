"""The replay scheduler: it alone decides what a solver batch holds and what each row weighs."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from gr_framework.components.lesson import Lesson
from gr_framework.devices import local_rows
from gr_framework.training.augment import augment
from gr_framework.training.feeds import Feed, Rows, generated_feed, real_feed, row_weights
from gr_framework.training.loop import Terms
from gr_framework.training.losses import MASKED, distillation


class Mix(NamedTuple):
    """Rows per batch from each source, in the order that they have in a batch."""

    real: int
    generated_new: int
    stored: int
    generated_old: int


@dataclass(frozen=True)
class Batch:
    x: Tensor
    targets: Tensor  # solver outputs
    tasks: Tensor
    weights: Tensor  # sum to one
    soft_targets: Tensor | None  # the teacher's scores, for the last rows

    @property
    def hard_rows(self) -> int:
        """How many rows, from the first, are learned from a label and not distilled."""
        return len(self.x) - (0 if self.soft_targets is None else len(self.soft_targets))


class ReplayScheduler:
    def __init__(self, lesson: Lesson, real: Rows, stored: Rows | None) -> None:
        self.lesson, self.settings = lesson, lesson.scholar.replay
        self.solver = lesson.scholar.solver.config.for_task(lesson.task)
        syllabus, generator = lesson.syllabus, lesson.scholar.generator
        self.labels = self.settings.labels
        if self.labels == "auto":
            self.labels = "condition" if generator and generator.conditional else "soft"

        real_weights = self._by_class(real)
        if stored and self.settings.exemplars == "merge":
            real, stored = Rows.join([real, stored]), None
            real_weights = torch.ones(len(real))
        self.mix = self._plan(generated=bool(generator and lesson.teacher), stored=bool(stored))
        self.new_rows = self.mix.real + self.mix.generated_new
        ratio = self.settings.share if self.settings.weight is None else self.settings.weight
        self.weights = row_weights(
            self.new_rows, sum(self.mix) - self.new_rows, syllabus.old_share(ratio), lesson.device
        )

        self.feeds: list[Feed] = []
        if self.mix.real:
            self.feeds.append(real_feed(real, real_weights, self.mix.real, (*lesson.key, "real")))
        if self.mix.generated_new:
            self.feeds.append(self._generated(old=False))
        if stored and self.mix.stored:
            self.feeds.append(real_feed(stored, self._by_class(stored), self.mix.stored, (*lesson.key, "stored")))
        if self.mix.generated_old:
            self.feeds.append(self._generated(old=True))

    def batch(self, step: int) -> Batch:
        parts = [feed(step) for feed in self.feeds]
        rows, scores, syllabus = Rows.join(parts), parts[-1].teacher_scores, self.lesson.syllabus
        targets = syllabus.output_of[rows.conditions]
        if scores is not None:
            targets[-len(scores) :] = scores.argmax(1)
        soft = scores if self.labels == "soft" else None
        return Batch(augment(rows.x, self.solver), targets, syllabus.task_of[rows.conditions], self.weights, soft)

    def loss(self, batch: Batch, logits: Tensor) -> Terms:
        """r * loss(new rows) + (1 - r) * loss(replayed rows)."""
        logits, hard = self.lesson.syllabus.within_task(logits, batch.tasks), batch.hard_rows
        losses = _cross_entropy(logits[:hard], batch.targets[:hard], self.solver.label_smoothing)
        if batch.soft_targets is not None:
            losses = torch.cat([losses, distillation(logits[hard:], batch.soft_targets, self.settings.temperature)])
        parts = (losses * batch.weights).tensor_split([self.new_rows])
        return {name: part.sum() for name, part in zip(("new", "replay"), parts, strict=True) if len(part)}

    def _plan(self, generated: bool, stored: bool) -> Mix:
        size = local_rows(self.solver.batch_size)
        share = self.lesson.syllabus.old_share(self.settings.share) if generated or stored else 0
        on_top = self.settings.on_top and generated
        if share in (0, 1):
            old = size * int(share)
        elif on_top:
            old = max(1, round(size * share / (1 - share)))
        else:
            old = min(max(1, round(size * share)), size - 1)
        new = size if on_top else size - old
        generated_new = round(new * self.settings.symmetry) if generated else 0
        generated_old = (old // 2 if stored else old) if generated else 0
        return Mix(new - generated_new, generated_new, old - generated_old, generated_old)

    def _by_class(self, rows: Rows) -> Tensor:
        return rows.evenly() * self.lesson.syllabus.mass[rows.conditions.cpu()]

    def _generated(self, old: bool) -> Feed:
        lesson, settings, syllabus = self.lesson, self.settings, self.lesson.syllabus
        source = lesson.teacher if old else lesson.scholar
        assert source and source.generator
        mass = syllabus.old_mass if old else syllabus.mass - syllabus.old_mass
        # Old and new conditions share the pool, and each gets at least one place in it.
        pool = settings.pool and max(
            round(settings.pool * (float(mass.sum()) if self.mix.generated_new else 1)), int(mass.count_nonzero())
        )

        @torch.no_grad()
        def label(rows: Rows) -> Rows:
            if not old or self.labels == "condition":
                return rows
            return Rows(rows.x, rows.conditions, source.scores(rows.x, syllabus.task_of[rows.conditions]))

        per_step = self.mix.generated_old if old else self.mix.generated_new
        steps = settings.refresh or (self.solver.steps if pool else None)
        key = (*lesson.key, "replay", old)
        return generated_feed(source.generator.draw, mass, per_step, key, lesson.device, pool, steps, label)


def _cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Per row. Unlike torch's own label smoothing, this gives masked outputs no share."""
    log_p = logits.log_softmax(1)
    losses = F.nll_loss(log_p, targets, reduction="none")
    if not smoothing:
        return losses
    active = logits != MASKED
    return (1 - smoothing) * losses - smoothing * (log_p * active).sum(1) / active.sum(1)
