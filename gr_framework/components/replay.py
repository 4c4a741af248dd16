"""The replay scheduler: it alone decides what a solver batch holds and what each row weighs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gr_framework.components.guidance import Guide
from gr_framework.components.lesson import Lesson
from gr_framework.devices import local_rows, world_size
from gr_framework.training.augment import augment
from gr_framework.training.feeds import Feed, epoch_feed, epoch_steps, generated_feed, real_feed, row_weights
from gr_framework.training.rows import Rows

TEACHER_SCORES = "teacher_scores"
GUIDED_STEPS = 10  # between redraws of guided samples, which go stale as the solver moves


class Mix(NamedTuple):
    """Rows per batch from each source, in the order that they have in a batch."""

    real: int
    generated_new: int
    stored: int
    generated_old: int

    @property
    def new(self) -> int:
        return self.real + self.generated_new

    @property
    def old(self) -> int:
        return self.stored + self.generated_old


@dataclass(frozen=True)
class Batch:
    """What the solver trains on in one step. Every tensor but `soft_targets` has one entry for each row."""

    index: int  # of the step, from 0
    mix: Mix
    x: Tensor  # floats, augmented
    conditions: Tensor
    targets: Tensor  # solver outputs
    tasks: Tensor
    weights: Tensor  # sum to one
    old: Tensor  # whether a row is of an earlier task, stored or generated
    extras: Mapping[str, Tensor]  # what stored rows carry; NaN for the others
    soft_targets: Tensor | None  # the teacher's scores, for the last rows

    @property
    def generated(self) -> Tensor:
        """Whether a row is a sample, of an old class or of a new one."""
        position, mix = torch.arange(len(self.x), device=self.x.device), self.mix
        return ((position >= mix.real) & (position < mix.new)) | (position >= mix.new + mix.stored)

    @property
    def stored(self) -> Tensor:
        """Whether a row is a real one from an add-on's store."""
        return self.old & ~self.generated

    @property
    def hard_rows(self) -> int:
        """How many rows, from the first, are learned from a label and not distilled."""
        return len(self.x) - (0 if self.soft_targets is None else len(self.soft_targets))


class ReplayScheduler:
    def __init__(self, lesson: Lesson, real: Rows, stored: Rows | None) -> None:
        self.lesson, self.settings = lesson, lesson.replay
        self.training = lesson.classifier.solver.config.for_task(lesson.task)
        generator = lesson.classifier.generator
        by_default = "condition" if generator and generator.conditional else "soft"
        self.labels = by_default if self.settings.labels == "auto" else self.settings.labels

        real_weights = self._by_class(real)
        if stored and (self.settings.exemplars == "merge" or not real):
            real, stored = Rows.join([real, stored]), None
            real_weights = torch.ones(len(real))
        self.mix = self._plan(generated=bool(generator and lesson.teacher), stored=bool(stored))
        ratio = self.settings.share if self.settings.weight is None else self.settings.weight
        self.old_weight = lesson.syllabus.old_share(ratio) if self.mix.new and self.mix.old else float(self.mix.old > 0)

        one_pass = epoch_steps(len(real), self.mix.real or self.training.batch_size)
        self.steps = self.training.epochs * one_pass if self.training.epochs else self.training.steps
        self.feeds: list[Feed] = []
        if self.mix.real and self.training.epochs:
            self.feeds.append(epoch_feed(real, one_pass, (*lesson.key, "real"), fewest=1 if self.mix.old else 2))
        elif self.mix.real:
            self.feeds.append(real_feed(real, real_weights, self.mix.real, (*lesson.key, "real")))
        if self.mix.generated_new:
            self.feeds.append(self._generated(old=False))
        if stored and self.mix.stored:
            self.feeds.append(real_feed(stored, self._by_class(stored), self.mix.stored, (*lesson.key, "stored")))
        if self.mix.generated_old:
            self.feeds.append(self._generated(old=True))

    def batch(self, step: int) -> Batch:
        parts, syllabus = [feed(step) for feed in self.feeds], self.lesson.syllabus
        scores = parts[-1].extras.get(TEACHER_SCORES)
        if scores is not None:
            parts[-1] = Rows(parts[-1].x, parts[-1].conditions)
        rows = Rows.join(parts)
        targets = syllabus.output_of[rows.conditions]
        if scores is not None:
            targets[-len(scores) :] = scores.argmax(1)
        mix = Mix(len(rows) - sum(self.mix[1:]), *self.mix[1:])  # an epoch's batches are not all full
        return Batch(
            index=step,
            mix=mix,
            x=augment(rows.x, self.training),
            conditions=rows.conditions,
            targets=targets,
            tasks=syllabus.task_of[rows.conditions],
            weights=row_weights(mix.new, mix.old, self.old_weight, self.lesson.device),
            old=rows.conditions < syllabus.old_conditions,
            extras=rows.extras,
            soft_targets=scores if self.labels == "soft" else None,
        )

    def _plan(self, generated: bool, stored: bool) -> Mix:
        size = local_rows(self.training.batch_size)
        share = self.lesson.syllabus.old_share(self.settings.share) if generated or stored else 0
        on_top = self.settings.on_top and generated
        if share in (0, 1):
            old = size * int(share)
        elif on_top:
            old = max(1, round(size * share / (1 - share)))
        else:
            old = min(max(1, round(size * share)), size - 1)
        new = size if on_top else size - old
        generator = self.lesson.classifier.generator
        knows_new = generated and generator and not generator.follows_solver
        generated_new = round(new * self.settings.symmetry) if knows_new else 0
        generated_old = (old // 2 if stored else old) if generated else 0
        return Mix(new - generated_new, generated_new, old - generated_old, generated_old)

    def _by_class(self, rows: Rows) -> Tensor:
        return rows.evenly() * self.lesson.syllabus.mass[rows.conditions.cpu()]

    def _generated(self, old: bool) -> Feed:
        lesson, settings, syllabus = self.lesson, self.settings, self.lesson.syllabus
        source = lesson.teacher if old else lesson.classifier
        assert source and source.generator
        mass = syllabus.old_mass if old else syllabus.mass - syllabus.old_mass
        # Processes share the pool, and so do old and new conditions; each of those gets at least one place.
        pool_share = (float(mass.sum()) if self.mix.generated_new else 1) / world_size()
        pool = settings.pool and max(round(settings.pool * pool_share), int(mass.count_nonzero()))

        def label(rows: Rows) -> Rows:
            if not old or self.labels == "condition":
                return rows
            return rows.with_extras(**{TEACHER_SCORES: source.scores(rows.x, syllabus.task_of[rows.conditions])})

        per_step = self.mix.generated_old if old else self.mix.generated_new
        draw: Callable[[Tensor], Tensor] = source.generator.draw
        steps = settings.refresh or (self.steps if pool else None)
        if old and settings.guided:
            draw, steps = Guide(lesson, source.generator).draw, settings.refresh or GUIDED_STEPS
        key = (*lesson.key, "replay", old)
        return generated_feed(draw, mass, per_step, key, lesson.device, pool, steps, label)
