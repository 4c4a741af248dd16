"""The mixture under a privacy guarantee: one Gaussian for each condition, from noisy statistics alone."""

from typing import Self

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from gr_framework import DataSpec, Generator, Lesson, Release, Renumbering, ScholarError, principal_axes, release

MOST_FEATURES = 4096
PER_CONDITION = ("counts", "means", "mean_noise", "axes", "residuals", "blur", "pooled")
SUMMED = ("scatter", "scatter_noise", "scatter_rows")
# Chosen on held-out photographs and digits.
POOLED_CAUTION = 0.15  # the likelihood trusts no variance under the blur, or for the pooled scatter this share of it
SHRINKAGE = 0.05
MANY_FEATURES, MANY_CLASSES = 100, 10  # from which a row's direction tells its class better than its distance


class PrivateMixture(Generator):
    """One Gaussian for each class, from noisy statistics: what --epsilon makes of the mixture."""

    class Config(Generator.Config):
        match_tones: bool = False
        temperature: PositiveFloat = 1.0

    config: Config
    adjustable = ("temperature",)
    merges = True
    takes_release = True
    # As in `Release`, over all tasks. Summed over them, the scatter shows axes that no single task's does.
    counts: Tensor
    means: Tensor
    mean_noise: Tensor
    axes: Tensor
    residuals: Tensor
    blur: Tensor
    pooled: Tensor
    scatter: Tensor
    scatter_noise: Tensor
    scatter_rows: Tensor
    shared_axes: Tensor  # of `scatter`

    def build(self, spec: DataSpec) -> None:
        if spec.size > MOST_FEATURES:
            raise ScholarError(f"a private run takes at most {MOST_FEATURES} values a row; use --encoder timm")
        if self.config.match_tones:
            raise ScholarError("match_tones would read the real pixels; leave it out")
        for name in PER_CONDITION:
            self.register_buffer(name, torch.empty(0))
        for name in SUMMED:
            self.register_buffer(name, torch.zeros(()))
        self.register_buffer("shared_axes", torch.empty(0, spec.size))

    def fit(self, lesson: Lesson) -> None:
        new = lesson.release or release(lesson.rows, self.spec)
        self._add(Release(*(part.to(lesson.device) for part in new)))

    def likely_centre(self) -> Tensor | None:
        if not len(self.counts):
            return None
        shares = self.counts / self.counts.sum()
        centre, noise = shares @ self.means, shares.square() @ self.mean_noise
        return (centre * (1 - noise / centre.square().mean().clamp(min=1e-30)).clamp(min=0)).cpu()

    def absorb(self, other: Self) -> None:
        self._add(Release(*(getattr(other, name) for name in Release._fields)))

    def renumber(self, change: Renumbering) -> None:
        """Merged means are exact, and the largest part lends its covariance. The pooled scatter stays as it is."""
        numbers = range(int(change.conditions.max()) + 1)
        largest = torch.stack([(self.counts * (change.conditions == number)).argmax() for number in numbers])
        for name in ("axes", "residuals", "blur", "pooled"):
            setattr(self, name, getattr(self, name)[largest])
        self.means, self.mean_noise = change.blend(self.means), change.blend(self.mean_noise * change.shares)
        self.counts = (self.counts / change.shares)[largest].round()

    def sample(self, conditions: Tensor) -> Tensor:
        n, device = len(conditions), conditions.device
        spread = torch.randn(n, len(self.shared_axes), device=device) @ self.shared_axes * self.pooled[conditions, None]
        weights = torch.randn(n, self.axes.shape[1], device=device)
        for number in conditions.unique().tolist():
            spread[conditions == number] += weights[conditions == number] @ self.axes[number]
        if not self.spec.pixels:  # on pixels, white noise would only spoil the pictures
            spread += self.residuals[conditions, None].sqrt() * torch.randn_like(spread)
        return (self.means[conditions] + self.config.temperature * spread).view(n, *self.spec.shape)

    def log_likelihood(self, x: Tensor) -> Tensor:
        centre = self.counts @ self.means / self.counts.sum()
        z, means = self._whitened(x.flatten(1) - centre), self._whitened(self.means - centre)
        # Noise lengthens a mean, and a small class's most. Uncorrected, such classes would never be chosen.
        lengths, noise = means.square().sum(1), self.mean_noise * self._whitened_noise()
        true_lengths = (lengths - noise).maximum(0.1 * lengths)
        if len(self.shared_axes) and self.spec.size >= MANY_FEATURES and len(means) >= MANY_CLASSES:
            closeness = z @ means.T * (true_lengths.mean() / (true_lengths + 0.1 * noise)).sqrt()
        else:
            closeness = z @ means.T - true_lengths / 2
        return closeness + self._along_own_axes(z, means) if self.axes.shape[1] else closeness

    @property
    def stored_real_samples(self) -> int:
        """Without noise, the mean of one or two rows all but is them."""
        return int(self.counts[(self.mean_noise == 0) & (self.counts <= 2)].sum())

    def _add(self, new: Release) -> None:
        if len(self.counts):
            rank = max(self.axes.shape[1], new.axes.shape[1])
            self.axes, new = _padded(self.axes, rank), new._replace(axes=_padded(new.axes, rank))
        for name in PER_CONDITION:
            earlier, added = getattr(self, name), getattr(new, name)
            setattr(self, name, torch.cat([earlier, added]) if len(earlier) else added)
        if new.scatter_rows:
            for name in SUMMED:
                setattr(self, name, getattr(self, name) + getattr(new, name))
            blur = 2 * (self.spec.size * self.scatter_noise).sqrt() / self.scatter_rows
            self.shared_axes = principal_axes(self.scatter / self.scatter_rows, float(blur))
            self.blur = self.blur.where(~self.pooled, POOLED_CAUTION * blur)

    @property
    def _floor(self) -> Tensor:
        """The variance, in every direction, that the likelihood adds to the axes'."""
        total = self.shared_axes.square().sum() + self.axes.square().sum((1, 2)).mean()
        return (self.residuals + self.blur).mean() + SHRINKAGE * total / self.spec.size + 1e-12

    def _whitened(self, x: Tensor) -> Tensor:
        variances, floor = self.shared_axes.square().sum(1), self._floor
        removed = 1 / (floor + variances + (floor * (floor + variances)).sqrt())
        return (x - (x @ self.shared_axes.T * removed) @ self.shared_axes) / floor.sqrt()

    def _whitened_noise(self) -> Tensor:
        """The squared length, after whitening, of noise with a variance of one in each feature."""
        variances, floor = self.shared_axes.square().sum(1), self._floor
        return (self.spec.size - (variances / (floor + variances)).sum()) / floor

    def _along_own_axes(self, z: Tensor, means: Tensor) -> Tensor:
        """What a covariance of I + axes.T @ axes adds to the log-likelihood, for axes at about right angles."""
        axes = self._whitened(self.axes)
        stretch = 1 + axes.square().sum(2)
        along = (z @ axes.flatten(0, 1).T).unflatten(1, stretch.shape) - (axes * means[:, None]).sum(2)
        return (along.square() / stretch - stretch.log()).sum(2) / 2


def _padded(axes: Tensor, rank: int) -> Tensor:
    return F.pad(axes, (0, 0, 0, rank - axes.shape[1]))
