"""Cheap checks of a generator's samples against the rows that it learned. They need no download."""

from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor

from gr_framework.data.inputs import as_float
from gr_framework.evaluation.neighbours import coverage

SAMPLES = 32  # per condition, and as many real rows
ENOUGH = 8  # real rows of a class, to say anything about it
FEWEST_ALIKE = 0.1  # of a condition's samples
LOWEST_RECALL = 0.02  # one row in SAMPLES is above it


class Health(NamedTuple):
    vanished: list[int]  # conditions that hardly any sample resembles
    recall: float | None  # the median over the others

    @property
    def collapsed(self) -> bool:
        return self.recall is not None and self.recall < LOWEST_RECALL


def examine(samples: Tensor, real: Mapping[int, Tensor]) -> Health:
    """`samples` is (conditions, each, *shape). They are sorted by what they resemble, whatever they were drawn for.

    A sample resembles the class with the nearest mean, unless it lies well beyond that class's rows.
    Classes whose own rows fail that test cannot be judged this way.
    """
    classes = {condition: as_float(rows).flatten(1) for condition, rows in real.items() if len(rows) >= ENOUGH}
    if not classes:
        return Health([], None)
    means, points = torch.stack([rows.mean(0) for rows in classes.values()]), samples.flatten(0, 1).flatten(1)
    distance, nearest = torch.cdist(points, means).min(1)
    radii = torch.stack([(rows - rows.mean(0)).norm(dim=1).median() for rows in classes.values()])
    reach = 1.5 * radii.clamp(min=radii.median())  # a class of near-duplicates may be drawn as wide as the others
    vanished, recalls = [], []
    for index, (condition, rows) in enumerate(classes.items()):
        to_means = torch.cdist(rows, means)
        to_means[:, index] *= len(rows) / (len(rows) - 1)  # to the mean of the other rows
        distinct = (to_means.argmin(1) == index).float().mean() >= 0.5
        alike = points[(nearest == index) & (distance <= reach[index])]
        if len(alike) >= FEWEST_ALIKE * samples.shape[1]:
            recalls.append(coverage(alike, rows))
        elif distinct:
            vanished.append(condition)
    return Health(vanished, median(recalls) if recalls else None)
