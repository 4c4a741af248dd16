"""Rows for each training step. A feed is a function of the step alone, so training can resume."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from gr_framework.devices import rank, world_size
from gr_framework.randomness import seeded
from gr_framework.training.rows import Rows

FRESH_STEPS = 4  # samples are drawn for this many steps at once; many more would spill out of the cache

Feed = Callable[[int], Rows]
Key = tuple[object, ...]


def spread(weights: Tensor, n: int) -> Tensor:
    """`n` shuffled indices, each as often as its weight says to within one, so none starves."""
    edges = weights.double().cumsum(0)
    points = (torch.arange(n) + torch.rand((), dtype=torch.float64).expand(n)) * (edges[-1] / n)
    return torch.searchsorted(edges, points, right=True)[torch.randperm(n)]


@lru_cache(maxsize=8)
def row_weights(new: int, old: int, old_weight: float, device: torch.device) -> Tensor:
    """Weights that sum to one, of which the last `old` rows share `old_weight`."""
    old_weight = old_weight if new and old else float(old > 0)
    return torch.tensor([(1 - old_weight) / max(new, 1)] * new + [old_weight / max(old, 1)] * old, device=device)


def real_feed(rows: Rows, weights: Tensor, per_step: int, key: Key) -> Feed:
    """Full batches, in which each row comes as often as its weight says."""
    steps = max(math.ceil(len(rows) / per_step), 16)
    return _feed(lambda: (rows, weights), per_step, steps, key)


def epoch_steps(rows: int, per_step: int) -> int:
    """How many batches one pass takes. Batch normalisation can't take a single row, so none is left over."""
    rows = math.ceil(rows / world_size())
    return max(1, min(math.ceil(rows / per_step), rows // min(per_step, 2)))


def epoch_feed(rows: Rows, steps: int, key: Key, fewest: int = 1) -> Feed:
    """Every row once in each `steps` steps, over all processes, unless that leaves a batch under `fewest` rows."""
    batches = steps * world_size()

    @lru_cache(maxsize=1)
    def order(epoch: int) -> tuple[Tensor, ...]:
        with seeded(*key, epoch):
            positions = torch.randperm(max(len(rows), fewest * batches)) % len(rows)
        return positions.to(rows.x.device).tensor_split(batches)[rank() :: world_size()]

    return lambda step: rows[order(step // steps)[step % steps]].as_floats()


def generated_feed(
    draw: Callable[[Tensor], Tensor],
    mass: Tensor,
    per_step: int,
    key: Key,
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


def _feed(fill: Callable[[], tuple[Rows, Tensor]], per_step: int, steps: int, key: Key) -> Feed:
    @lru_cache(maxsize=1)
    def block(number: int) -> tuple[Rows, Tensor]:
        with seeded(*key, number, rank()):
            rows, weights = fill()
            return rows, spread(weights, steps * per_step).view(steps, per_step).to(rows.x.device, non_blocking=True)

    def feed(step: int) -> Rows:
        rows, order = block(step // steps)
        return rows[order[step % steps]].as_floats()

    return feed
