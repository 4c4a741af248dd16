"""What a scholar has been taught, and how classes map to conditions and solver outputs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from gr_framework.data.labels import Label
from gr_framework.options import Ratio, Scenario
from gr_framework.training.losses import MASKED


class Condition(NamedTuple):
    task: int  # from 0
    label: Label
    rows: int


@dataclass(frozen=True)
class Syllabus:
    """Classes are matched by name, so the folder `3` and the integer 3 are one class."""

    scenario: Scenario
    conditions: tuple[Condition, ...] = ()
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def with_task(self, labels: Sequence[Label], counts: Sequence[int]) -> Self:
        new = (Condition(self.tasks, label, count) for label, count in zip(labels, counts, strict=True))
        return replace(self, conditions=(*self.conditions, *new))

    @property
    def tasks(self) -> int:
        return self.conditions[-1].task + 1 if self.conditions else 0

    @cached_property
    def old_conditions(self) -> int:
        """How many conditions came before the latest task. They have the lowest numbers."""
        return sum(condition.task < self.tasks - 1 for condition in self.conditions)

    @cached_property
    def _outputs(self) -> list[int]:
        if self.scenario == "task":
            return list(range(len(self.conditions)))
        index: dict[str, int] = {}
        return [index.setdefault(str(condition.label), len(index)) for condition in self.conditions]

    @cached_property
    def outputs(self) -> list[Label]:
        """The class behind each solver output. In task-IL every task has its own outputs."""
        labels: dict[int, Label] = {}
        for output, condition in zip(self._outputs, self.conditions, strict=True):
            labels.setdefault(output, condition.label)
        return list(labels.values())

    @cached_property
    def old_outputs(self) -> int:
        return len(set(self._outputs[: self.old_conditions]))

    @cached_property
    def heads(self) -> list[int]:
        """How many outputs each softmax spans."""
        if self.scenario != "task":
            return [len(self.outputs)]
        return list(Counter(condition.task for condition in self.conditions).values())

    @cached_property
    def output_of(self) -> Tensor:
        return torch.tensor(self._outputs, device=self.device)

    @cached_property
    def task_of(self) -> Tensor:
        return torch.tensor([condition.task for condition in self.conditions], device=self.device)

    def within_task(self, logits: Tensor, tasks: Tensor) -> Tensor:
        """In task-IL, take the other tasks' outputs out of each row's competition."""
        if self.scenario != "task":
            return logits
        return logits.masked_fill(self.task_of != tasks[:, None], MASKED)

    @cached_property
    def mass(self) -> Tensor:
        """Each condition's share when outputs weigh the same and split that by their rows."""
        totals: Counter[int] = Counter()
        for output, condition in zip(self._outputs, self.conditions, strict=True):
            totals[output] += condition.rows
        shares = [c.rows / totals[output] for output, c in zip(self._outputs, self.conditions, strict=True)]
        return torch.tensor(shares, dtype=torch.float64) / len(totals)

    @cached_property
    def old_mass(self) -> Tensor:
        return self.mass * (torch.arange(len(self.mass)) < self.old_conditions)

    def old_share(self, ratio: Ratio) -> float:
        """The part of a batch, or of its loss, that `ratio` gives to earlier tasks."""
        if ratio == "tasks":
            return 1 - 1 / self.tasks
        return float(self.old_mass.sum()) if ratio == "classes" else ratio
