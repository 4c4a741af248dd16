from collections.abc import Callable
from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from gr_framework.components.generator import Generator
from gr_framework.components.lesson import Lesson
from gr_framework.devices import local_rows
from gr_framework.options import Training
from gr_framework.randomness import seeded
from gr_framework.training.feeds import Rows, generated_feed, real_feed, row_weights, spread
from gr_framework.training.layers import GrowingEmbedding
from gr_framework.training.loop import Objective, Terms

WeightedRows = Callable[[int], tuple[Rows, Tensor]]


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

    @property
    def conditional(self) -> bool:
        return self.config.conditional

    @property
    def distils(self) -> bool:
        return self.conditional and self.config.keep != "retrain"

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

    def fit(self, lesson: Lesson) -> None:
        for module in self.modules():
            if isinstance(module, GrowingEmbedding):
                module.grow(len(lesson.syllabus.conditions))
        lesson.train("generator", self.config, *self.objectives(lesson))

    def objectives(self, lesson: Lesson) -> list[Objective]:
        return [self.objective(lesson, self.batches(lesson), self.loss)]

    def batches(self, lesson: Lesson) -> WeightedRows:
        """Each step's real rows, with the teacher's samples when retraining, and their weights."""
        new = local_rows(self.config.batch_size)
        real = real_feed(lesson.rows, lesson.rows.evenly(), new, (*lesson.key, "generator real"))
        if lesson.teacher is None or self.distils:
            weights = row_weights(new, 0, 0, lesson.device)
            return lambda step: (real(step), weights)
        teacher, key = lesson.teacher.generator, (*lesson.key, "generator replay")
        assert teacher is not None
        replayed = generated_feed(teacher.draw, lesson.syllabus.old_mass, self._old_rows, key, lesson.device)
        weights = row_weights(new, self._old_rows, _old_weight(lesson), lesson.device)
        return lambda step: (Rows.join([real(step), replayed(step)]), weights)

    def objective(self, lesson: Lesson, batches: WeightedRows, loss: Callable[[Tensor, Tensor], Terms]) -> Objective:
        """`loss` on each batch, plus distillation from the teacher when that keeps old tasks."""
        teacher = lesson.teacher.generator if lesson.teacher and self.distils else None
        old_weight = _old_weight(lesson) if teacher else 0.0
        old_conditions = (lesson.syllabus.old_mass > 0).double()

        def losses(step: int) -> Terms:
            rows, weights = batches(step)
            weights = weights * (1 - old_weight)
            terms = {name: (term * weights).sum() for name, term in loss(rows.x, rows.conditions).items()}
            if isinstance(teacher, type(self)):
                conditions = spread(old_conditions, self._old_rows).to(lesson.device, non_blocking=True)
                terms["distill"] = old_weight * self.config.distill_strength * self.distill(teacher, conditions)
            return terms

        return Objective(self, losses)

    @property
    def _old_rows(self) -> int:
        return local_rows(self.config.old_batch_size or self.config.batch_size)


def _old_weight(lesson: Lesson) -> float:
    """The replay's loss weight if one is set; otherwise every condition counts the same."""
    weight, syllabus = lesson.scholar.replay.weight, lesson.syllabus
    return syllabus.old_conditions / len(syllabus.conditions) if weight is None else syllabus.old_share(weight)
