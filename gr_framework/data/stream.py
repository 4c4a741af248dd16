"""A data set cut into a sequence of tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt

from gr_framework.console import some
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.inputs import Encoded
from gr_framework.data.labels import Label
from gr_framework.errors import ScholarError
from gr_framework.options import Listed, Options, Scenario
from gr_framework.randomness import seeded

MAX_TASKS = 1000


class StreamOptions(Options):
    scenario: Scenario = "class"
    stream: Literal["split", "permuted"] = "split"
    tasks: Listed[PositiveInt] = ()
    shots: PositiveInt | None = None
    order_seed: int | None = Field(None, ge=0, lt=2**32)


@dataclass(frozen=True)
class Stream:
    """Tasks are made on request, so that only one task's training rows exist at a time."""

    options: StreamOptions
    training: Split
    testing: Split
    groups: Sequence[Sequence[Label]]  # the data set's classes in each task

    def __len__(self) -> int:
        return len(self.groups)

    def encoded(self, encode: Callable[[Any], Encoded]) -> "Stream":
        """The same stream, with every row that it uses passed through `encode` once."""
        training, testing = (Split(encode(s.x) if s else s.x, s.y) for s in (self.training, self.testing))
        return replace(self, training=training, testing=testing)

    def train(self, task: int) -> Split:
        positions = np.flatnonzero(np.isin(self.training.y, self.groups[task]))
        if self.options.shots and task:
            purpose = ("shots", self.options.order_seed)
            shots = [self.training.shuffled_class(label, purpose)[: self.options.shots] for label in self.groups[task]]
            positions = np.sort(np.concatenate(shots))
        return self._present(self.training[positions], task)

    def test(self, task: int) -> Split:
        return self._present(self.testing[np.flatnonzero(np.isin(self.testing.y, self.groups[task]))], task)

    def labels(self, task: int) -> list[Label]:
        """The labels that the scholar is taught in this task, one for each of `groups[task]`."""
        if self.options.stream == "permuted" and self.options.scenario == "class":
            return [f"{label} (task {task + 1})" for label in self.groups[task]]
        if self.options.stream == "split" and self.options.scenario == "domain" and len(self) > 1:
            return ["/".join(map(str, classes)) for classes in zip(*self.groups, strict=True)]
        return list(self.groups[task])

    def _present(self, split: Split, task: int) -> Split:
        x, labels = split.x, dict(zip(self.groups[task], self.labels(task), strict=True))
        if self.options.stream == "permuted" and task and split:
            with seeded("permutation", self.options.order_seed, task):
                order = torch.randperm(x.values[0, 0].numel())
            x = Encoded(x.values.flatten(2)[..., order].view_as(x.values))
        return Split(x, np.array([labels[label] for label in split.y.tolist()]))


def make_stream(dataset: Dataset, options: StreamOptions) -> Stream:
    """`options.tasks` is a count, or the number of classes in each task."""
    assert dataset.test is not None
    classes, sizes = list(dataset.classes), list(options.tasks)
    if options.order_seed is not None:  # the generator that the CIFAR-100 literature uses, for its seed 1993
        classes = [classes[index] for index in np.random.RandomState(options.order_seed).permutation(len(classes))]
    if options.stream == "permuted":
        if len(sizes) > 1 or sizes[0] > MAX_TASKS:
            raise ScholarError(
                f"a permuted stream has every class in every task; give --tasks a count up to {MAX_TASKS}"
            )
        return Stream(options, dataset.train, dataset.test, [classes] * sizes[0])
    if sum(sizes) > len(classes):
        raise ScholarError(f"--tasks {some(sizes, 20)} needs {sum(sizes)} classes, but the data has {len(classes)}")
    if len(sizes) == 1:
        sizes = [len(part) for part in np.array_split(range(len(classes)), sizes[0])]
    if options.scenario == "domain" and len(sizes) > 1 and (len(set(sizes)) > 1 or sizes[0] < 2):
        raise ScholarError(f"domain-IL needs the same number of classes, at least 2, in each task, not {some(sizes)}")
    if options.shots and len(sizes) == 1:
        raise ScholarError("--shots limits the tasks after the first, and there are none; set --tasks")
    groups = [classes[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
    return Stream(options, dataset.train, dataset.test, groups)
