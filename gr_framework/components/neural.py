from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from gr_framework.components.generator import Generator
from gr_framework.components.lesson import Lesson
from gr_framework.data.syllabus import Renumbering
from gr_framework.devices import local_rows
from gr_framework.errors import ScholarError
from gr_framework.options import Training
from gr_framework.randomness import seeded
from gr_framework.training.feeds import epoch_feed, epoch_steps, generated_feed, real_feed, row_weights, spread
from gr_framework.training.layers import GrowingEmbedding
from gr_framework.training.loop import Objective, Terms
from gr_framework.training.rows import Rows

MOST_REDRAWN = 512  # samples that stand for a condition when another replaces it

WeightedRows = tuple[Rows, Tensor]


class NeuralGenerator(Generator):
    """A generator trained by gradient descent: write `build`, `loss` and `sample`."""

    class Config(Training, Generator.Config):
        conditional: bool = True
        keep: Literal["auto", "distill", "retrain"] = "auto"
        distill_strength: NonNegativeFloat = 10.0
        old_batch_size: PositiveInt | None = None

        @model_validator(mode="after")
        def _distillable(self) -> Self:
            if self.keep == "distill" and not self.conditional:
                raise ValueError("distillation needs conditions to tell old from new; set keep=retrain")
            return self

    config: Config
    adjustable: ClassVar[tuple[str, ...]] = (*Training.model_fields, "distill_strength", "old_batch_size")

    @property
    def conditional(self) -> bool:
        return self.config.conditional

    @property
    def distils(self) -> bool:
        return self.conditional and self.config.keep != "retrain"

    @property
    def batches_per_step(self) -> int:
        """How many batches of real rows one step takes."""
        return 1

    def loss(self, x: Tensor, conditions: Tensor) -> Terms:
        """Named terms, each with one value per row."""
        raise NotImplementedError

    def distill(self, teacher: Self, conditions: Tensor) -> Tensor:
        """Same noise and condition, same output. Needs a differentiable `sample`."""
        noise = int(torch.randint(2**62, ()))
        with seeded(noise), torch.no_grad():
            target = teacher.sample(conditions)
        with seeded(noise):
            return torch.nn.functional.mse_loss(self.sample(conditions), target)

    def learn(self, lesson: Lesson) -> None:
        """A condition that will replace earlier ones learns from their samples too."""
        parts = [lesson.rows]
        for old, successor in _successions(lesson) if self.conditional else ():
            count = min(lesson.syllabus.conditions[old].rows, MOST_REDRAWN)
            conditions = torch.full((count,), old, device=lesson.device)
            parts.append(Rows(self.draw(conditions), torch.full_like(conditions, successor)))
        super().learn(replace(lesson, rows=Rows.join(parts)))

    def fit(self, lesson: Lesson) -> None:
        for embedding in self._embeddings:
            embedding.grow(len(lesson.syllabus.conditions))
            for old, successor in reversed(_successions(lesson)):  # it starts as the oldest, which is the largest
                embedding.weight.detach()[successor] = embedding.weight.detach()[old]
        self.descend(lesson)

    def descend(self, lesson: Lesson, phase: str = "generator") -> None:
        """Run the gradient loop. A task that runs several gives each its own `phase`, so that it can resume."""
        epochs = self.config.epochs
        settings = self.config.lasting(epochs * self._epoch_steps(lesson)) if epochs else self.config
        lesson.train(phase, settings, *self.objectives(lesson))

    @property
    def merges(self) -> bool:
        return bool(self._embeddings) or not self.conditional

    def renumber(self, change: Renumbering) -> None:
        """Of merged conditions the latest stays, since it has learned from samples of the others."""
        if change.conditions.min() < 0 and not (self.conditional and self._embeddings):
            raise ScholarError("a generator can drop a class only if each condition has a GrowingEmbedding")
        for embedding in self._embeddings:
            embedding.keep(change.kept)

    def objectives(self, lesson: Lesson) -> list[Objective]:
        return [self.objective(lesson, self.batches(lesson), self.loss)]

    def batches(self, lesson: Lesson) -> Callable[[int], WeightedRows]:
        """Each step's real rows, with the teacher's samples when retraining, and their weights."""
        key = (*lesson.key, "generator real")
        if self.config.epochs:
            real = epoch_feed(lesson.rows, self._epoch_steps(lesson) * self.batches_per_step, key)
        else:
            real = real_feed(lesson.rows, lesson.rows.evenly(), local_rows(self.config.batch_size), key)
        feeds, old_rows, old_weight = [real], 0, _old_weight(lesson)
        if lesson.teacher and lesson.teacher.generator and not self.distils:
            old_rows, key = self._old_rows, (*lesson.key, "generator replay")
            draw, old_mass = lesson.teacher.generator.draw, lesson.syllabus.old_mass
            feeds.append(generated_feed(draw, old_mass, old_rows, key, lesson.device))

        def batch(step: int) -> WeightedRows:
            rows = Rows.join([feed(step) for feed in feeds])
            return rows, row_weights(len(rows) - old_rows, old_rows, old_weight, lesson.device)

        return batch

    def objective(
        self, lesson: Lesson, batches: Callable[[int], WeightedRows], loss: Callable[[Tensor, Tensor], Terms]
    ) -> Objective:
        """`loss` on each batch, plus distillation from the teacher when that keeps old tasks."""
        teacher = lesson.teacher.generator if lesson.teacher and self.distils else None
        old_weight = _old_weight(lesson) if teacher else 0.0
        old_conditions = (lesson.syllabus.old_mass > 0).double()

        def losses(batch: WeightedRows) -> Terms:
            rows, weights = batch
            weights = weights * (1 - old_weight)
            terms = {name: (term * weights).sum() for name, term in loss(rows.x, rows.conditions).items()}
            if isinstance(teacher, type(self)):
                conditions = spread(old_conditions, self._old_rows).to(lesson.device, non_blocking=True)
                terms["distill"] = old_weight * self.config.distill_strength * self.distill(teacher, conditions)
            return terms

        return Objective(self, batches, losses)

    def _epoch_steps(self, lesson: Lesson) -> int:
        return epoch_steps(len(lesson.rows), local_rows(self.config.batch_size) * self.batches_per_step)

    @property
    def _embeddings(self) -> list[GrowingEmbedding]:
        return [module for module in self.modules() if isinstance(module, GrowingEmbedding)]

    @property
    def _old_rows(self) -> int:
        return local_rows(self.config.old_batch_size or self.config.batch_size)


def _successions(lesson: Lesson) -> list[tuple[int, int]]:
    """Each condition that a new one will replace after this task, with that one."""
    successors = lesson.merging.kept[lesson.merging.conditions].tolist() if lesson.merging else []
    return [(old, successor) for old, successor in enumerate(successors) if old != successor]


def _old_weight(lesson: Lesson) -> float:
    """The replay's loss weight if one is set; otherwise every condition counts the same."""
    weight, syllabus = lesson.replay.weight, lesson.syllabus
    return syllabus.old_conditions / len(syllabus.conditions) if weight is None else syllabus.old_share(weight)
