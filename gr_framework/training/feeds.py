"""Rows for each training step. A feed is a function of the step alone, so training can resume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from gr_framework.data.inputs import as_float
from gr_framework.devices import rank
from gr_framework.randomness import seeded

FRESH_STEPS = 4  # samples are drawn for this many steps at once; many more would spill out of the cache


@dataclass(frozen=True)
class Rows:
    """Encoded inputs (pixels may be bytes), each with its condition."""

    x: Tensor
    conditions: Tensor
    teacher_scores: Tensor | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Tensor) -> "Rows":
        """The rows at these positions."""
        scores = None if self.teacher_scores is None else self.teacher_scores.index_select(0, index)
        return Rows(self.x.index_select(0, index), self.conditions.index_select(0, index), scores)

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        same_type = len({part.x.dtype for part in parts}) == 1
        x = torch.cat([part.x if same_type else as_float(part.x) for part in parts])
        return Rows(x, torch.cat([part.conditions for part in parts]))

    def groups(self) -> list[Tensor]:
        """The positions of each condition's rows, in the order of the conditions."""
        ordered, positions = self.conditions.sort(stable=True)
        return list(positions.split(ordered.unique_consecutive(return_counts=True)[1].tolist()))

    def without(self, positions: Tensor) -> "Rows":
        kept = torch.ones_like(self.conditions, dtype=torch.bool).index_fill_(0, positions, False)
        return self[kept.nonzero()[:, 0]]

    def evenly(self) -> Tensor:
        """Row weights under which each condition has a total of one."""
        conditions = self.conditions.cpu()
        return 1 / conditions.bincount()[conditions].double()


Feed = Callable[[int], Rows]


def spread(weights: Tensor, n: int) -> Tensor:
    """`n` shuffled indices, each as often as its weight says to within one, so none starves."""
    edges = weights.double().cumsum(0)
    points = (torch.arange(n) + torch.rand((), dtype=torch.float64).expand(n)) * (edges[-1] / n)
    return torch.searchsorted(edges, points, right=True)[torch.randperm(n)]


def row_weights(new: int, old: int, old_weight: float, device: torch.device) -> Tensor:
    """Weights that sum to one, of which the last `old` rows share `old_weight`."""
    old_weight = old_weight if new and old else float(old > 0)
    return torch.tensor([(1 - old_weight) / max(new, 1)] * new + [old_weight / max(old, 1)] * old, device=device)


def real_feed(rows: Rows, weights: Tensor, per_step: int, key: tuple[object, ...]) -> Feed:
    """Shuffled passes over `rows`, always in full batches."""
    steps = max(math.ceil(len(rows) / per_step), 16)
    return _feed(lambda: (rows, weights), per_step, steps, key)


def generated_feed(
    draw: Callable[[Tensor], Tensor],
    mass: Tensor,
    per_step: int,
    key: tuple[object, ...],
    device: torch.device,
    pool: int | None = None,
    steps: int | None = None,
    label: Callable[[Rows], Rows] = lambda rows: rows,
) -> Feed:
    """Samples of the conditions in `mass`, from a pool that is redrawn every `steps` steps."""
    steps = steps or max(FRESH_STEPS, math.ceil(int(mass.count_nonzero()) / per_step))
    size = min(pool or per_step * steps, per_step * steps)

    def fill() -> tuple[Rows, Tensor]:
        conditions = spread(mass, size).to(device, non_blocking=True)
        return label(Rows(draw(conditions), conditions)), torch.ones(size)

    return _feed(fill, per_step, steps, key)


def _feed(fill: Callable[[], tuple[Rows, Tensor]], per_step: int, steps: int, key: tuple[object, ...]) -> Feed:
    @lru_cache(maxsize=1)
    def block(number: int) -> tuple[Rows, Tensor]:
        with seeded(*key, number, rank()):
            rows, weights = fill()
            return rows, spread(weights, steps * per_step).view(steps, per_step).to(rows.x.device, non_blocking=True)

    def feed(step: int) -> Rows:
        rows, order = block(step // steps)
        chosen = rows[order[step % steps]]
        return Rows(as_float(chosen.x), chosen.conditions, chosen.teacher_scores)

    return feed
