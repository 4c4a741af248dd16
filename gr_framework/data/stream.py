"""A sequence of tasks, as a scholar is shown them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from gr_framework.data.dataset import Split
from gr_framework.data.holdout import Source, Subset
from gr_framework.data.inputs import Encoded
from gr_framework.data.labels import Label
from gr_framework.options import Listed, Options, Scenario
from gr_framework.randomness import seeded


class StreamOptions(Options):
    scenario: Scenario = "class"
    stream: Literal["split", "blurry", "permuted", "rotated"] = "split"
    tasks: Listed[PositiveInt] = ()
    shots: PositiveInt | None = None
    order_seed: int | None = Field(None, ge=0, lt=2**32)
    blur: Annotated[float, Field(gt=0, lt=1)] = 0.1  # the share of each class that a blurry stream moves
    degrees: Annotated[float, Field(gt=0, le=360)] = 180.0  # what the angles of a rotated stream span

    @property
    def moves_pixels(self) -> bool:
        """Whether every task has every class, with its pixels moved in a way of its own."""
        return self.stream in ("permuted", "rotated")


@dataclass(frozen=True)
class Task:
    classes: Sequence[Label]  # as the data name them
    train: Subset
    test: Subset
    renamed: dict[Label, Label]  # the classes that the scholar is taught under another name
    held_out: bool  # whether `test` was taken from the training rows for want of a test set


@dataclass(frozen=True)
class Stream:
    """Tasks are made on request, so that only one task's training rows exist at a time. Indices are from 0."""

    options: StreamOptions
    sources: Sequence[Source]
    tasks: Sequence[Task]

    def __len__(self) -> int:
        return len(self.tasks)

    @property
    def scored_on(self) -> str:
        return " and ".join(dict.fromkeys(source.scored_on for source in self.sources))

    def encoded(self, encode: Callable[[Any], Encoded]) -> "Stream":
        """The same stream, with every row that it uses passed through `encode` once."""
        subsets = [part for task in self.tasks for part in (task.train, task.test)]
        done: dict[int, Subset] = {}
        for split in {id(part.split): part.split for part in subsets}.values():
            if isinstance(split.x, np.ndarray):  # whole, so that an error names the user's row
                used, x = np.arange(len(split)), split.x
            else:
                used = np.unique(np.concatenate([part.rows for part in subsets if part.split is split]))
                x = split.x[used]
            done[id(split)] = Subset(Split(encode(x) if len(used) else x, split.y[used]), used)

        def moved(part: Subset) -> Subset:
            encoded = done[id(part.split)]
            return Subset(encoded.split, encoded.rows.searchsorted(part.rows))

        return replace(self, tasks=[replace(t, train=moved(t.train), test=moved(t.test)) for t in self.tasks])

    def train(self, index: int, with_hold_out: bool = False) -> Split:
        task = self.tasks[index]
        return self._present(task.train | task.test if with_hold_out and task.held_out else task.train, index)

    def test(self, index: int) -> Split:
        return self._present(self.tasks[index].test, index)

    def labels(self, index: int) -> list[Label]:
        """The labels that the scholar is taught in this task."""
        task = self.tasks[index]
        return [task.renamed.get(label, label) for label in np.unique(task.train.y).tolist()]

    def _present(self, subset: Subset, index: int) -> Split:
        split, renamed = subset.take(), self.tasks[index].renamed
        x = Encoded(self._moved(split.x.values, index)) if self.options.moves_pixels and split else split.x
        return Split(x, np.array([renamed.get(label, label) for label in split.y.tolist()]))

    def _moved(self, images: Tensor, index: int) -> Tensor:
        seed = self.options.order_seed
        if self.options.stream == "rotated":
            turn = index if seed is None else np.random.RandomState(seed).permutation(len(self))[index]
            return rotated(images, self.options.degrees * turn / len(self)) if turn else images
        with seeded("permutation", seed, index):
            order = torch.randperm(images[0, 0].numel())
        return images.flatten(2)[..., order].view_as(images) if index else images


def rotated(images: Tensor, degrees: float) -> Tensor:
    """Turned anticlockwise about the centre, on black. torchvision would take seconds to import."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    aspect = images.shape[2] / images.shape[3]
    turn = torch.tensor([[[cos, -sin * aspect, 0], [sin / aspect, cos, 0]]])
    grid = functional.affine_grid(turn, [1, *images.shape[1:]], align_corners=False)
    turned = torch.empty_like(images)
    for piece, out in zip(images.split(1024), turned.split(1024), strict=True):
        values = functional.grid_sample(piece.float(), grid.expand(len(piece), -1, -1, -1), align_corners=False)
        out.copy_(values if images.is_floating_point() else values.round())
    return turned
