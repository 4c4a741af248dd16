from collections.abc import Sequence

import torch
from torch import Tensor, nn

from generators.gaussians import Gaussian, exposed_rows


class Catalogue(nn.Module):
    """Every condition's Gaussians, in order, as flat tensors that a checkpoint can hold."""

    conditions: Tensor
    sizes: Tensor
    ranks: Tensor
    exposed: Tensor
    inherited: Tensor
    means: Tensor
    residuals: Tensor
    levels: Tensor  # the axes of all, end to end
    scales: Tensor
    units: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in Catalogue.__annotations__:
            self.register_buffer(name, torch.empty(0, dtype=torch.long))

    @property
    def shares(self) -> Tensor:
        """Each Gaussian's share of its condition's rows."""
        sizes = self.sizes.double()
        return sizes / torch.zeros_like(sizes).index_add(0, self.conditions, sizes)[self.conditions]

    @property
    def axes(self) -> Tensor:
        return (self.levels * self.scales[:, None]).mul_(self.units.repeat_interleave(self.ranks, dim=0))

    @property
    def variances(self) -> Tensor:
        """(Gaussians, features)."""
        owners = torch.repeat_interleave(self.ranks, output_size=len(self.levels))
        return torch.zeros_like(self.means).index_add_(0, owners, self.axes.square_()).add_(self.residuals)

    def padded(self, rank: int) -> tuple[Tensor, Tensor]:
        """Two (Gaussians, rank) tensors: the positions of each one's axes, and whether it has so many."""
        offsets = torch.arange(rank, device=self.ranks.device)
        present = offsets < self.ranks[:, None]
        return ((self.ranks.cumsum(0) - self.ranks)[:, None] + offsets) * present, present

    def scatter(self, with_residuals: bool = True) -> Tensor:
        """The summed scatter, built only from what each Gaussian shows anyway."""
        weights = (self.sizes - self.inherited).float()
        weighted = self.axes.mul_(weights.sqrt().repeat_interleave(self.ranks)[:, None])
        scatter = weighted.T @ weighted
        if with_residuals:
            scatter.diagonal().add_(weights @ self.residuals)
        return scatter

    def read(self) -> list[list[Gaussian]]:
        ranks, conditions = self.ranks.tolist(), self.conditions.tolist()
        if not conditions:
            return []
        arrays = self.means, self.levels.split(ranks), self.scales.split(ranks), self.units, self.residuals
        gaussians = map(Gaussian, self.sizes.tolist(), *arrays, self.exposed.tolist(), self.inherited.tolist())
        grouped: list[list[Gaussian]] = [[] for _ in range(conditions[-1] + 1)]
        for condition, gaussian in zip(conditions, gaussians, strict=True):
            grouped[condition].append(gaussian)
        return grouped

    def write(self, grouped: Sequence[Sequence[Gaussian]]) -> None:
        sizes, means, levels, scales, units, residuals, exposed, inherited = zip(
            *(gaussian for group in grouped for gaussian in group), strict=True
        )
        conditions = [condition for condition, group in enumerate(grouped) for _ in group]
        counts = torch.tensor([conditions, sizes, [*map(len, levels)], exposed, inherited], device=means[0].device)
        self.conditions, self.sizes, self.ranks, self.exposed, self.inherited = counts
        self.means, self.residuals = torch.stack(means), torch.stack(torch.broadcast_tensors(*residuals))
        self.levels, self.scales = torch.cat(levels), torch.cat(scales)
        self.units = torch.stack(torch.broadcast_tensors(*units))


def take_format_1(state: dict[str, Tensor]) -> Catalogue:
    """Move the Gaussians out of `state`, which pads the axes, rounds the means and has one residual deviation."""
    pixels, pooled = "tones.real" in state, "pooled" in state
    grouped: dict[int, list[Gaussian]] = {}
    for levels, scales, deviation, edge, size in zip(
        *(state.pop(name) for name in ("vectors", "scales", "residuals", "edges", "sizes")), strict=True
    ):
        rows, used = int(size), slice(1, 1 + int(size) // 2)
        exposed = exposed_rows(rows, pixels)
        axes = levels[used], scales[used], scales.new_ones(1)
        gaussian = Gaussian(rows, levels[0] * scales[0], *axes, deviation[None] ** 2, exposed, rows * pooled)
        grouped.setdefault(int(edge.ceil()) - 1, []).append(gaussian)
    catalogue = Catalogue()
    catalogue.write(list(grouped.values()))
    return catalogue
