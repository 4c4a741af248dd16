"""Cheap checks after every task, which need no download."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gr_framework.data.inputs import as_float

SAMPLES = 32  # per condition
ENOUGH = 8  # real rows of a class, to say anything about it


def vanished_conditions(samples: Tensor, real: Mapping[int, Tensor]) -> list[int]:
    """The conditions whose real rows hardly any sample resembles.

    A sample resembles the class with the nearest mean, unless it is much further from that class's
    rows than they are from each other. Classes whose own rows fail that test cannot be judged this way.
    """
    classes = {condition: as_float(rows).flatten(1) for condition, rows in real.items() if len(rows) >= ENOUGH}
    if not classes:
        return []
    means, points = torch.stack([rows.mean(0) for rows in classes.values()]), samples.flatten(0, 1).flatten(1)
    nearest = torch.cdist(points, means).argmin(1)
    vanished = []
    for index, (condition, rows) in enumerate(classes.items()):
        to_means = torch.cdist(rows, means)
        to_means[:, index] *= len(rows) / (len(rows) - 1)  # to the mean of the other rows
        gap = torch.cdist(rows, rows).kthvalue(2).values.max()
        resembling = (torch.cdist(points[nearest == index], rows).amin(1) <= 1.25 * gap).sum()
        if (to_means.argmin(1) == index).float().mean() >= 0.5 and resembling < 0.1 * samples.shape[1]:
            vanished.append(condition)
    return vanished
