"""Precision and recall between two sets of vectors (Kynkaanniemi et al. 2019)."""

import torch
from torch import Tensor

NEIGHBOURS = 3


def coverage(support: Tensor, points: Tensor) -> float:
    """The share of `points` inside the k-nearest-neighbour balls of `support`."""
    radii = torch.cdist(support.double(), support.double()).kthvalue(NEIGHBOURS + 1).values
    return float((torch.cdist(points.double(), support.double()) <= radii).any(1).float().mean())
