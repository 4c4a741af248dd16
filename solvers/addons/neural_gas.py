"""Neural gas with competitive Hebbian edges (Martinetz and Schulten 1991)."""

import torch
from torch import Tensor, nn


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

    def adapt(self, feature: Tensor, first_movable: int = 0) -> None:
        """The node of rank i moves by rate * exp(-i / reach) * (f - m), and the nearest two are joined."""
        offsets = feature - self.centroids
        order = torch.linalg.vector_norm(offsets, dim=1).argsort()
        steps = self.rate * (-order.argsort() / self.reach).exp()
        self.centroids[first_movable:].addcmul_(steps[first_movable:, None], offsets[first_movable:])
        winner = order[:1]
        ages = self.ages[winner] + (self.ages[winner] > 0)
        ages = ages.masked_fill(ages > self.lifetime, 0).index_fill(1, order[1:2], 1)
        self.ages[winner], self.ages[:, winner] = ages, ages.T
