"""Cheap checks after every task, which need no download."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gr_framework.data.inputs import as_float

SAMPLES = 32  # per condition
ENOUGH = 8  # real rows of a class, to say anything about it


def vanished_conditions(samples: Tensor, real: Mapping[int, Tensor]) -> list[int]:
    """The conditions whose real rows hardly any sample resembles.

    A sample resembles its nearest real row, unless it is much further from it than real rows are
    from each other. Classes whose own real rows fail that test cannot be judged this way.
    """
    real = {condition: rows for condition, rows in real.items() if len(rows) >= ENOUGH}
    if not real:
        return []
    rows = torch.cat([as_float(part) for part in real.values()]).flatten(1)
    owners = torch.cat([torch.full((len(part),), condition) for condition, part in real.items()])
    gaps, neighbours = _kth_nearest(rows, rows, 2)  # the nearest is the row itself
    distances, nearest = _kth_nearest(samples.flatten(0, 1).flatten(1), rows, 1)
    vanished = []
    for condition in real:
        own = owners == condition
        resembling = own[nearest] & (distances <= 1.25 * gaps[own].max())
        if own[neighbours[own]].float().mean() >= 0.5 and resembling.sum() < 0.1 * samples.shape[1]:
            vanished.append(condition)
    return vanished


def _kth_nearest(points: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Distances and positions, a piece at a time so that many classes fit in memory."""
    found = [torch.cdist(piece, rows).topk(k, largest=False) for piece in points.split(512)]
    return torch.cat([each.values[:, -1] for each in found]), torch.cat([each.indices[:, -1] for each in found])
