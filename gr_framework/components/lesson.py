from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from gr_framework.data.syllabus import Syllabus
from gr_framework.options import Training
from gr_framework.training.feeds import Rows
from gr_framework.training.loop import Objective, optimise
from gr_framework.training.monitor import Monitor

if TYPE_CHECKING:
    from gr_framework.scholar.scholar import Scholar


@dataclass(frozen=True, eq=False)
class Lesson:
    """One task, as the generator and the add-ons see it."""

    scholar: "Scholar"
    teacher: "Scholar | None"  # the scholar as it was before this task, frozen
    rows: Rows
    monitor: Monitor

    @property
    def syllabus(self) -> Syllabus:
        return self.scholar.syllabus

    @property
    def task(self) -> int:
        """The task's index, from 0."""
        return self.syllabus.tasks - 1

    @property
    def device(self) -> torch.device:
        return self.scholar.device

    @property
    def key(self) -> tuple[int, int]:
        """The root of this task's random streams."""
        return self.scholar.seed, self.task

    def train(self, phase: str, settings: Training, *objectives: Objective) -> None:
        """Run the gradient loop. Each step updates the objectives in turn."""
        optimise(phase, self.task, self.scholar.seed, settings.for_task(self.task), objectives, self.monitor)
