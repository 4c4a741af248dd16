"""The index of classes: what a scholar has been taught, and how labels map to conditions and outputs."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from gr_framework.data.labels import Label
from gr_framework.options import Ratio, Scenario

SMALL_DOMAIN = 100  # in domain-IL, a class's new rows are a domain of their own only from this many
NEVER_MERGED = 3  # a class's first conditions, when merging sparingly


class Condition(NamedTuple):
    task: int  # the index of the task that brought it, from 0
    label: Label
    rows: int


class Renumbering(NamedTuple):
    """Conditions and outputs are positions, so they shift when some are dropped or merged."""

    conditions: Tensor  # each condition's new number, or -1; those that share one are merged
    shares: Tensor  # each condition's share of the rows of the one that it becomes
    outputs: Tensor  # the outputs that stay, in their new order
    destinations: Tensor  # each output's new number, or -1; those that share one are pooled

    def blend(self, values: Tensor) -> Tensor:
        """For values with a row per condition: those of the new conditions, as means weighted by rows."""
        staying = self.conditions >= 0
        weighted = (values.movedim(0, -1) * self.shares).movedim(-1, 0)[staying]
        blank = weighted.new_zeros(int(self.conditions.max()) + 1, *values.shape[1:])
        return blank.index_add(0, self.conditions[staying], weighted)

    @property
    def kept(self) -> Tensor:
        """For each new number, the latest of the conditions that get it."""
        latest = {new: old for old, new in enumerate(self.conditions.tolist()) if new >= 0}
        return self.conditions.new_tensor([latest[new] for new in range(len(latest))])


@dataclass(frozen=True)
class Syllabus:
    """Classes are matched by name, so the folder `3` and the integer 3 are one class."""

    scenario: Scenario
    conditions: tuple[Condition, ...] = ()
    tasks: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def with_task(self, labels: Sequence[Label], counts: Sequence[int]) -> Self:
        new = (Condition(self.tasks, label, count) for label, count in zip(labels, counts, strict=True))
        return replace(self, conditions=(*self.conditions, *new), tasks=self.tasks + 1)

    def without(self, labels: Collection[Label]) -> tuple[Self, Renumbering]:
        names = set(map(str, labels))
        return self._regrouped([[n] for n, each in enumerate(self.conditions) if str(each.label) not in names])

    @classmethod
    def joined(cls, syllabuses: Sequence[Self]) -> Self:
        """One's tasks after another's. Their classes are kept apart, under labels for `relabelled` to replace."""
        conditions: list[Condition] = []
        tasks = 0
        for each in syllabuses:
            conditions += [Condition(tasks + c.task, f"{tasks} {c.label}", c.rows) for c in each.conditions]
            tasks += each.tasks
        return replace(syllabuses[0], conditions=tuple(conditions), tasks=tasks)

    def relabelled(self, labels: Sequence[Label | None]) -> tuple[Self, Renumbering]:
        """With a new label for each condition, or None to drop it. Outside class-IL, only a task's own are merged."""
        groups: dict[tuple[str, int], list[int]] = {}
        for number, (condition, label) in enumerate(zip(self.conditions, labels, strict=True)):
            if label is not None:
                groups.setdefault((str(label), 0 if self.scenario == "class" else condition.task), []).append(number)
        return self._regrouped(list(groups.values()), labels)

    def merged(self, sparingly: bool = False) -> tuple[Self, Renumbering]:
        """With the latest task's conditions merged into earlier ones of their classes.

        `sparingly` is for generators that lose a little in each merge: only conditions of like size are merged,
        so a row goes through few merges, and a class still has few conditions.
        """
        groups = {number: [number] for number in range(len(self.conditions))}
        for new in range(self.old_conditions, len(self.conditions)):
            if earlier := self._mergeable(new, sparingly):
                groups[earlier[0]] += [groups.pop(number)[0] for number in (*earlier[1:], new)]
        return self._regrouped(list(groups.values()))

    def condition_of(self, label: Label, task: int) -> int | None:
        """The condition that holds this class's rows of the task with this index, if the class is known by then."""
        numbers = [number for number in self._by_name.get(str(label), ()) if self.conditions[number].task <= task]
        return numbers[-1] if numbers else None

    @cached_property
    def old_conditions(self) -> int:
        """How many conditions came before the latest task. They have the lowest numbers."""
        return sum(condition.task < self.tasks - 1 for condition in self.conditions)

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

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, condition in enumerate(self.conditions):
            numbers.setdefault(str(condition.label), []).append(number)
        return numbers

    @cached_property
    def _outputs(self) -> list[int]:
        if self.scenario == "task":
            return list(range(len(self.conditions)))
        index = {name: output for output, name in enumerate(self._by_name)}
        return [index[str(condition.label)] for condition in self.conditions]

    def _mergeable(self, new: int, sparingly: bool) -> list[int]:
        _, label, rows = self.conditions[new]
        earlier = self._by_name[str(label)][:-1]
        if self.scenario == "task" or (self.scenario == "domain" and rows >= SMALL_DOMAIN):
            return []
        if not sparingly:
            return earlier if self.scenario == "class" else earlier[-1:]
        alike: list[int] = []
        for number in reversed(earlier[NEVER_MERGED:]):
            if self.conditions[number].rows > 2 * rows:
                break
            alike.insert(0, number)
            rows += self.conditions[number].rows
        return alike

    def _regrouped(self, groups: Sequence[Sequence[int]], labels: Sequence[Any] = ()) -> tuple[Self, Renumbering]:
        """Each group of conditions becomes one, with the task and the label of its first. `labels` replace theirs."""
        labels = labels or [condition.label for condition in self.conditions]
        new_number = {old: new for new, group in enumerate(groups) for old in group}
        conditions = tuple(
            Condition(self.conditions[group[0]].task, labels[group[0]], sum(self.conditions[old].rows for old in group))
            for group in groups
        )
        after = replace(self, conditions=conditions)
        numbers = [new_number.get(old, -1) for old in range(len(self.conditions))]
        shares = [new >= 0 and c.rows / conditions[new].rows for new, c in zip(numbers, self.conditions, strict=True)]
        moves = {self._outputs[old]: after._outputs[new] for old, new in new_number.items()}
        outputs = list({after._outputs[new]: self._outputs[group[0]] for new, group in enumerate(groups)}.values())
        destinations = [moves.get(output, -1) for output in range(len(self.outputs))]
        change = Renumbering(
            torch.tensor(numbers, dtype=torch.long, device=self.device),
            torch.tensor(shares, dtype=torch.float32, device=self.device),
            torch.tensor(outputs, dtype=torch.long, device=self.device),
            torch.tensor(destinations, dtype=torch.long, device=self.device),
        )
        return after, change
