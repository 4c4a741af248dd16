"""Learning without forgetting (Li and Hoiem 2016)."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from gr_framework import Addon, BelowOne, Classifier, Lesson, Step
from solvers.addons.updates import held_back, old_head, shared_parameters


class LwF(Addon):
    """Distils the previous solver's outputs on the new task's inputs."""

    class Config(Addon.Config):
        strength: NonNegativeFloat = 1.0
        temperature: PositiveFloat = 2.0
        warm_up: BelowOne = 0.1  # the share of steps that train the new head alone

    config: Config
    needs_old_rows = True
    terms = ("lwf",)

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the distillation term"}

    def loss(self, step: Step) -> dict[str, Tensor]:
        if step.lesson.teacher is None or not step.batch.hard_rows:
            return {}
        return {"lwf": self.config.strength * step.distil_old_outputs(self.config.temperature).mean()}

    @contextmanager
    def around_update(self, lesson: Lesson, step: int) -> Iterator[None]:
        has_new_head = 0 < lesson.syllabus.old_outputs < len(lesson.syllabus.outputs)
        warming = has_new_head and step < self.config.warm_up * lesson.steps
        held = shared_parameters(lesson.classifier) + old_head(lesson) if warming else []
        with held_back((tensor, 1) for tensor in held):
            yield
