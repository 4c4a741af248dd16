"""Learning without forgetting (Li and Hoiem 2016)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from gr_framework import Addon, Lesson, Scholar, Step
from gr_framework.options import BelowOne
from gr_framework.training.losses import distillation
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

    def owns(self, scholar: Scholar) -> set[str]:
        return {"the distillation term"}

    def loss(self, step: Step) -> dict[str, Tensor]:
        teacher, rows = step.lesson.teacher, step.batch.hard_rows  # the others are distilled already
        if teacher is None or not rows:
            return {}
        targets = teacher.read_out(step.teacher_output)[:rows]
        logits = step.output.logits[:rows, : targets.shape[1]]
        heads = zip(logits.split(teacher.syllabus.heads, 1), targets.split(teacher.syllabus.heads, 1), strict=True)
        errors = torch.stack([distillation(*head, self.config.temperature).mean() for head in heads])
        return {"lwf": self.config.strength * errors.sum()}

    @contextmanager
    def around_update(self, lesson: Lesson, step: int) -> Iterator[None]:
        has_new_head = 0 < lesson.syllabus.old_outputs < len(lesson.syllabus.outputs)
        warming = has_new_head and step < self.config.warm_up * lesson.scholar.solver.config.steps
        with held_back(
            (tensor, 1) for tensor in (shared_parameters(lesson.scholar.solver) + old_head(lesson) if warming else [])
        ):
            yield
