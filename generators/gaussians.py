"""All that the mixture keeps of some rows: a low-rank Gaussian, from which the rows cannot be solved for."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

HANDFUL = 4  # of so few distinct rows, only the mean and one overall spread are kept
LEVERAGE = 0.5  # the most that one row may weigh in the span of the axes; at 1 the span would hold it
BALANCING_STEPS = 20
OVERSAMPLING = 8


class Gaussian(NamedTuple):
    """The covariance is axes.T @ axes + diag(residual)."""

    rows: int
    mean: Tensor
    levels: Tensor  # (rank, features): the axes, in eight bits
    scales: Tensor  # of each axis
    units: Tensor  # of each feature, or one value for all
    residual: Tensor  # the variance that the axes leave: of each feature, or one value for all
    exposed: int = 0  # rows that the mean all but gives away
    inherited: int = 0  # rows whose scatter is in the mixture's inherited covariance

    @property
    def axes(self) -> Tensor:
        return self.levels * self.scales[:, None] * self.units

    @property
    def variances(self) -> Tensor:
        return self.axes.square().sum(0) + self.residual


def fingerprints(rows: Tensor) -> Tensor:
    """A number for each row, which only equal rows are likely to share."""
    return (rows * torch.arange(1, 1 + rows.shape[1], device=rows.device).sin()).sum(1)


def in_own_units(rows: Tensor) -> Tensor:
    """The same whatever each feature's offset and scale. The range keeps a rare value from being blown up."""
    shifted = rows - rows[0]  # so that a constant is exactly 0
    units = shifted.std(0, correction=0).maximum((shifted.amax(0) - shifted.amin(0)) / 8)
    return (shifted - shifted.mean(0)) / units.where(units > 0, 1)


def summarise(rows: Tensor, rank: int, pixels: bool, guide: Tensor | None = None) -> Gaussian:
    """`guide` is the same rows `in_own_units`. With it, the result is the same in any units."""
    distinct, mean = len(fingerprints(rows).unique()), rows[0] + (rows - rows[0]).mean(0)  # exact for a constant
    centred = (rows - mean) / len(rows) ** 0.5
    weights = _leading(centred if guide is None else guide - guide.mean(0), _allowed(rank, distinct))
    axes = _balanced(weights).T @ centred
    return _rounded(len(rows), distinct, mean, axes, centred.square().sum(0), pixels, guide is not None)


def combine(parts: Sequence[Gaussian], rank: int, pixels: bool) -> Gaussian:
    """The Gaussian of all the parts' rows. Its mean and its variances are exact."""
    rows = sum(part.rows for part in parts)
    shares = [part.rows / rows for part in parts]
    mean = parts[0].mean + sum(share * (part.mean - parts[0].mean) for share, part in zip(shares, parts, strict=True))
    spreads, variances = [], torch.zeros_like(mean)
    for share, part in zip(shares, parts, strict=True):
        spreads += [share**0.5 * part.axes, share**0.5 * (part.mean - mean)[None]]
        variances += share * (part.variances + (part.mean - mean).square())
    spread = torch.cat(spreads)
    axes = _leading(spread, _allowed(rank, rows)).T @ spread
    combined = _rounded(rows, rows, mean, axes, variances, pixels, any((part.units != 1).any() for part in parts))
    return combined._replace(inherited=sum(part.inherited for part in parts))


def rescaled(gaussian: Gaussian, factor: Tensor, offset: Tensor) -> Gaussian:
    """The Gaussian of x * factor + offset."""
    residual = gaussian.residual * factor.square()
    if gaussian.residual.min() == gaussian.residual.max():  # one spread for all features must not show the old units
        residual = residual.mean().expand_as(residual)
    units = gaussian.units * factor if len(gaussian.levels) else gaussian.units
    return gaussian._replace(mean=gaussian.mean * factor + offset, units=units, residual=residual)


def reduce(parts: Sequence[Gaussian], most: int, rank: int, pixels: bool) -> list[Gaussian]:
    """Combine the nearest pairs, by Ward's cost, until at most `most` are left and none is a handful."""
    parts = list(parts)
    while len(parts) > 1:
        means = torch.stack([part.mean for part in parts])
        sizes = means.new_tensor([part.rows for part in parts])
        if len(parts) <= most and sizes.min() > HANDFUL:
            break
        costs = (torch.cdist(means, means).square() / (1 / sizes + 1 / sizes[:, None])).fill_diagonal_(torch.inf)
        first = int(sizes.argmin() if sizes.min() <= HANDFUL else costs.amin(1).argmin())
        first, second = sorted([first, int(costs[first].argmin())])
        parts[first] = combine([parts[first], parts.pop(second)], rank, pixels)
    return parts


def exposed_rows(distinct: int, pixels: bool) -> int:
    """One row is its own mean, and two nearly are. An eye finds a handful of pictures in theirs."""
    return distinct if distinct <= (HANDFUL if pixels else 2) else 0


def _allowed(rank: int, distinct: int) -> int:
    return min(rank, int(distinct * LEVERAGE)) if distinct > HANDFUL else 0


def _leading(matrix: Tensor, count: int) -> Tensor:
    """Up to `count` leading left singular vectors, as columns."""
    if not count:
        return matrix[:, :0]
    return torch.svd_lowrank(matrix, min(count + OVERSAMPLING, *matrix.shape))[0][:, :count]


def _balanced(weights: Tensor) -> Tensor:
    """Nearby orthonormal columns in which no row stands out. A principal axis of few rows is often just one of them."""
    for _ in range(BALANCING_STEPS):
        leverage = weights.square().sum(1, keepdim=True)
        if leverage.max() <= LEVERAGE:
            break
        weights = weights * (LEVERAGE / leverage).sqrt().clamp(max=1)
        weights = torch.linalg.qr(weights - weights.mean(0)).Q
    return weights


def _rounded(
    rows: int, distinct: int, mean: Tensor, axes: Tensor, variances: Tensor, pixels: bool, own_units: bool
) -> Gaussian:
    units = axes.abs().amax(0) if own_units and len(axes) else axes.new_ones(1)
    axes = axes / units.where(units > 0, 1)
    scales = axes.abs().amax(1).clamp(min=1e-12) / 127
    levels = (axes / scales[:, None]).round()
    residual = variances - (levels * scales[:, None] * units).square().sum(0)
    if pixels or distinct <= HANDFUL:  # each feature's own variance would outline the rows
        residual = residual.mean().expand(1 if pixels else len(mean))
    return Gaussian(
        rows, mean, levels.to(torch.int8), scales, units, residual.clamp(min=0), exposed_rows(distinct, pixels)
    )
