from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gr_framework.components.classifier import Classifier, Output
from gr_framework.components.release import Release
from gr_framework.data.syllabus import Renumbering, Syllabus
from gr_framework.options import Replay, Training
from gr_framework.training.loop import Objective, optimise
from gr_framework.training.monitor import Monitor
from gr_framework.training.rows import Rows


@dataclass(frozen=True, eq=False)
class Lesson:
    """One task, as the generator, the solver and the add-ons see it."""

    rows: Rows  # the task's real rows, sorted by condition
    classifier: Classifier
    teacher: Classifier | None  # the classifier and its generator as they were before this task, frozen
    replay: Replay
    seed: int
    monitor: Monitor
    encode: Callable[[Any], Tensor]  # other inputs, in the form that `rows.x` has
    merging: Renumbering | None = None  # how conditions will be merged after the task, if any will
    release: Release | None = None  # under a privacy guarantee; `rows` then holds nothing real
    steps: int = 0  # of the solver, once every add-on has given its plan

    @property
    def syllabus(self) -> Syllabus:
        return self.classifier.syllabus

    @property
    def task(self) -> int:
        """The task's index, from 0."""
        return self.syllabus.tasks - 1

    @property
    def device(self) -> torch.device:
        return self.classifier.device

    @property
    def key(self) -> tuple[int, int]:
        """The root of this task's random streams."""
        return self.seed, self.task

    def infer(self, rows: Rows) -> Output:
        """The classifier's features and raw logits for these rows, without gradients."""
        return self.classifier.infer(rows.x, self.syllabus.task_of[rows.conditions])

    def train(self, phase: str, settings: Training, *objectives: Objective) -> None:
        """Run the gradient loop. Each step updates the objectives in turn."""
        optimise(phase, self.task, self.seed, settings.for_task(self.task), objectives, self.monitor)
