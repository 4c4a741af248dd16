"""Distances between two sets of feature vectors."""

import warnings

from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from gr_framework.evaluation.neighbours import NEIGHBOURS, coverage
from gr_framework.randomness import seeded

FEWEST = NEIGHBOURS + 2  # rows in a set, for any of these to be defined


class _Given(nn.Identity):
    """Stands in torchmetrics for the Inception network: the features are computed already."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.num_features = size


def frechet_distance(real: Tensor, fake: Tensor) -> float:
    metric = FrechetInceptionDistance(feature=_Given(real.shape[1]))
    metric.update(real.double(), real=True)
    metric.update(fake.double(), real=False)
    return max(0.0, float(metric.compute()))


def kernel_distance(real: Tensor, fake: Tensor) -> float:
    """Unbiased, so it can be a little below zero."""
    with warnings.catch_warnings(action="ignore"), seeded("kernel distance"):  # it warns that it keeps features
        metric = KernelInceptionDistance(_Given(real.shape[1]), subsets=4, subset_size=min(len(real), len(fake)))
        metric.update(real.double(), real=True)
        metric.update(fake.double(), real=False)
        return float(metric.compute()[0])


def compare(real: Tensor, fake: Tensor) -> dict[str, float]:
    if min(len(real), len(fake)) < FEWEST:
        return {}
    return {
        "frechet": frechet_distance(real, fake),
        "kernel": kernel_distance(real, fake),
        "precision": coverage(real, fake),
        "recall": coverage(fake, real),
    }
