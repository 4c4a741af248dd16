"""All that a private scholar takes from a task's real rows. docs/privacy.md describes each step.

Every statistic here is a sum over rows, of a term that is clipped to a known size, plus noise. Whatever decides
a later step, such as a centre, a radius or a share of the budget, is read from the noisy statistics alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gr_framework.components.noise import Budget, noisy
from gr_framework.data.inputs import DataSpec, as_float
from gr_framework.training.rows import Rows

COUNTS, CENTRE, RADIUS = 0.03, 0.04, 0.01  # shares of the budget; the means and the scatters divide the rest
RADII = 2.0 ** (torch.arange(-56, 5, dtype=torch.float64) / 4)  # the candidates, as multiples of the public bound
SIGNIFICANT = 4  # deviations of its noise, for a bin of a histogram to count
CLIPPING, MOST_CLIPPED = 10, 0.8  # the share of rows that are clipped: as a multiple of the strain, and at most
# A class gets a scatter of its own if the blur of it would stay under this share of its trace.
OWN_SCATTER, OWN_SCATTER_OF_PIXELS, NARROW_SCATTER = 0.015, 0.15, 0.1
MOST_OWN_AXES, NARROW_AXES = 64, 16
CLEAR = 0.25  # of the blur: along an axis with less variance there is mostly noise
NARROW = 0.2  # the narrow scatters' share of the scatters' budget
NARROW_WEIGHT = 0.4  # with which they add to the shared covariance, which holds some of them already


class Release(NamedTuple):
    """One entry for each of the task's classes, and one scatter for those too small to have their own."""

    counts: Tensor
    means: Tensor  # (classes, features)
    mean_noise: Tensor  # the variance of the noise in each feature of a mean
    axes: Tensor  # (classes, rank, features): a class's own covariance is about axes.T @ axes + residual * I
    residuals: Tensor
    blur: Tensor  # the largest eigenvalue that noise alone would give a class's own covariance
    pooled: Tensor  # whether a class is in `scatter`, so that its axes add to that, and it has no residual or blur
    scatter: Tensor  # (features, features), about the classes' means
    scatter_noise: Tensor  # the variance of the noise in each entry of it
    scatter_rows: Tensor


def release(rows: Rows, spec: DataSpec, multiplier: float = 0.0, guess: Tensor | None = None) -> Release:
    """`multiplier` is the noise of the whole release, for a sensitivity of one. With 0 it is not private.

    `guess` is where the rows' centre may lie. It must owe nothing to them.
    """
    budget, size = Budget(multiplier), spec.size
    guess = torch.zeros(size) if guess is None else guess
    x = as_float(rows.x).flatten(1).cpu().double() - guess
    classes = rows.conditions.cpu().unique(return_inverse=True)[1]
    counts = _counts(classes, budget)
    # The noise in a typical class's mean, beside the length of a row. The more there is, the more clipping pays.
    strain = multiplier * size**0.5 / float(counts.mean())
    kept = 1 - min(CLIPPING * strain, MOST_CLIPPED)

    radius = _radius(x, size**0.5, kept, budget, otherwise=size**0.5)
    shift = _shrunk(*_means(x, torch.zeros_like(classes), counts.sum()[None], radius, CENTRE, budget))
    x -= shift

    radius = _radius(x, size**0.5, kept, budget, otherwise=radius)
    share = (budget.left - RADIUS) * min(max(1.8 * strain**0.5, 0.2), 0.95)  # a scatter needs many rows to pay
    means, noise = _means(x, classes, counts, radius, share, budget)
    x -= _shrunk(means, noise)[classes]

    radius = _radius(x, size**0.5, kept, budget, otherwise=radius)
    scatters = _scatters(clipped(x, radius), classes, counts, radius, budget, spec.pixels)
    parts = counts, guess + shift + means, noise, *scatters
    return Release(*(part.float() if part.is_floating_point() else part for part in parts))


def clipped(x: Tensor, radius: float) -> Tensor:
    """Rows no longer than `radius`. One that is not finite becomes zero."""
    lengths = x.norm(dim=1, keepdim=True)
    return (x * (radius / lengths).clamp(max=1)).where(lengths.isfinite(), 0)


def principal_axes(covariance: Tensor, blur: float) -> Tensor:
    """The axes of a noisy covariance, longest first, each as long as the deviation along it.

    Noise pushes eigenvalues apart, each pair with a force of one over their gap. This takes that push back.
    The features' own variances stand out of the noise better than any eigenvalue, so they are set aside first.
    """
    covariance, noise = covariance.float(), blur**2 / (4 * len(covariance))  # the variance of an entry
    variances = covariance.diagonal()
    diagonal = (variances.mean() + _shrunk(variances[None] - variances.mean(), 2 * noise)[0]).diag()
    values, vectors = torch.linalg.eigh(covariance - diagonal)
    gaps = values[:, None] - values
    values = values - 2 * noise * (gaps / (gaps.square() + 4 * noise + 1e-30)).sum(1)
    values, vectors = torch.linalg.eigh(vectors * values @ vectors.T + diagonal)
    return (vectors * values.clamp(min=0).sqrt()).T.flip(0)


def _counts(classes: Tensor, budget: Budget) -> Tensor:
    """Sums are divided by these, so none may be small by chance."""
    deviation = budget.spend(COUNTS, 1)
    counts = noisy(classes.bincount(), deviation)
    return (counts.mean() + _shrunk(counts[None] - counts.mean(), deviation**2)[0]).clamp(min=max(deviation, 1)).round()


def _radius(x: Tensor, bound: float, kept: float, budget: Budget, otherwise: float) -> float:
    """A length that about the share `kept` of the rows stay under, from a histogram in which each row counts once."""
    radii, deviation = bound * RADII, budget.spend(RADIUS, 1)
    bins = torch.searchsorted(radii, x.norm(dim=1)).clamp(max=len(radii) - 1)
    histogram = noisy(bins.bincount(minlength=len(radii)), deviation)
    below = histogram.where(histogram > SIGNIFICANT * deviation, 0).cumsum(0)
    if not below[-1]:
        return otherwise
    last = int(torch.searchsorted(below, kept * below[-1]))
    overshoot = (below[last] - kept * below[-1]) / histogram[last]  # as a share of that bin
    return float(radii[last] * (RADII[0] / RADII[1]) ** overshoot)


def _means(
    x: Tensor, groups: Tensor, counts: Tensor, radius: float, share: float, budget: Budget
) -> tuple[Tensor, Tensor]:
    """Each group's mean, and the variance of its noise. A row is in one group, so all share one release."""
    deviation = budget.spend(share, radius)
    sums = x.new_zeros(len(counts), x.shape[1]).index_add_(0, groups, clipped(x, radius))
    return noisy(sums, deviation) / counts[:, None], (deviation / counts).square()


def _shrunk(means: Tensor, noise: Tensor | float) -> Tensor:
    """Each mean, times the share of it that is not noise (James and Stein 1961)."""
    return means * (1 - noise / means.square().mean(1).clamp(min=1e-30)).clamp(min=0)[:, None]


def _scatters(
    x: Tensor, classes: Tensor, counts: Tensor, radius: float, budget: Budget, pixels: bool
) -> tuple[Tensor, ...]:
    """The fields of `Release` from `axes` on. A row is in its class's scatter or the shared one: one release."""
    size, whole = x.shape[1], budget.multiplier / budget.left**0.5
    pooled = _blur(whole, size, counts) > (OWN_SCATTER_OF_PIXELS if pixels else OWN_SCATTER)
    narrow = pooled & (_blur(whole / NARROW**0.5, NARROW_AXES, counts) < NARROW_SCATTER)
    deviation = budget.spend(budget.left * (1 - NARROW if narrow.any() else 1), radius**2)

    blur = _blur(deviation, size, counts)
    axes, residuals = [torch.zeros(0, size)] * len(counts), torch.zeros(len(counts))
    for number in (~pooled).nonzero()[:, 0].tolist():
        covariance = _scatter(x[classes == number], deviation) / counts[number]
        own = principal_axes(covariance, float(blur[number]))[:MOST_OWN_AXES]
        axes[number] = own[own.square().sum(1) > CLEAR * blur[number]]
        residuals[number] = (covariance.trace() - axes[number].square().sum()).clamp(min=0) / size
    shared = _scatter(x[pooled[classes]], deviation) if pooled.any() else torch.zeros(size, size)

    if narrow.any():
        narrowed = _narrow_axes(x, classes, counts, shared / counts[pooled].sum(), budget)
        axes = [own if wanted else other for own, other, wanted in zip(narrowed, axes, narrow, strict=True)]
    padded = torch.nn.utils.rnn.pad_sequence(axes, batch_first=True)
    return padded, residuals, blur * ~pooled, pooled, shared, pooled.any() * deviation**2 / 2, counts[pooled].sum()


def _narrow_axes(x: Tensor, classes: Tensor, counts: Tensor, shared: Tensor, budget: Budget) -> Iterator[Tensor]:
    """Each class's axes within the span of the shared covariance's longest, where far less noise is needed."""
    variances, span = (part[..., -NARROW_AXES:] for part in torch.linalg.eigh(shared))
    radius = float(variances.sum().abs().sqrt())
    x, deviation = clipped(x @ span, radius), budget.spend(budget.left, radius**2)
    for number, rows in enumerate(counts):
        blur = float(_blur(deviation, len(variances), rows))
        yield (
            NARROW_WEIGHT**0.5 * principal_axes(_scatter(x[classes == number], deviation) / rows, blur) @ span.float().T
        )


def _scatter(x: Tensor, deviation: float) -> Tensor:
    square = noisy(x.T @ x, deviation)
    return (square + square.T) / 2  # which halves the noise's variance


def _blur(deviation: float, size: int, rows: Tensor) -> Tensor:
    """The largest eigenvalue that noise alone gives a covariance."""
    return deviation * (2 * size) ** 0.5 / rows
