"""Neural gas with competitive Hebbian edges (Martinetz and Schulten 1991)."""

import math

import torch
from torch import Tensor, nn

FELT = 16  # reaches; a node of a higher rank would move by less than float32 can hold


class NeuralGas(nn.Module):
    centroids: Tensor
    ages: Tensor  # of each edge, from 1; 0 where there is none

    def __init__(self, rate: float, reach: float, lifetime: int) -> None:
        super().__init__()
        self.rate, self.reach, self.lifetime = rate, reach, lifetime
        self.register_buffer("centroids", torch.empty(0))
        self.register_buffer("ages", torch.empty(0, 0, dtype=torch.int32))

    def grow(self, centroids: Tensor) -> None:
        self.centroids = torch.cat([self.centroids, centroids])
        self.ages = nn.functional.pad(self.ages, (0, len(centroids), 0, len(centroids)))

    def adapt(self, features: Tensor, first_movable: int = 0) -> None:
        """For each row f, the node of rank i moves by rate * exp(-i / reach) * (f - m), and the nearest two are joined.

        A batch's rows are all ranked against the nodes as they stood before it.
        """
        scores = torch.addmm(self.centroids.square().sum(1), features, self.centroids.T, alpha=-2)
        nearest = scores.topk(min(len(self.centroids), math.ceil(FELT * self.reach) + 1), largest=False).indices
        by_rank = self.rate * (-torch.arange(nearest.shape[1], device=scores.device) / self.reach).exp()
        steps = torch.zeros_like(scores).scatter_(1, nearest, by_rank.expand_as(nearest))[:, first_movable:]
        targets = steps.T @ features / steps.sum(0)[:, None].clamp(min=1e-30)
        self.centroids[first_movable:].lerp_(targets, 1 - (1 - steps).prod(0)[:, None])
        if len(self.centroids) > 1:
            self._join(nearest[:, 0], nearest[:, 1])

    def _join(self, winners: Tensor, seconds: Tensor) -> None:
        """A winner's edges age, and the one to its runner-up is new."""
        wins = winners.bincount(minlength=len(self.ages)).int()
        ages = self.ages + self.ages.sign() * (wins[:, None] + wins)
        self.ages = ages.masked_fill_(ages > self.lifetime, 0)
        self.ages[winners, seconds] = self.ages[seconds, winners] = 1
