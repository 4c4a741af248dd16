"""A mixture of low-rank Gaussians for each condition, fitted in closed form and never retrained."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Self

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional as F

from generators.clusters import k_means
from gr_framework import DataSpec, Fraction, Generator, Lesson, ScholarError, as_float

MAX_SHARED_FEATURES = 8192
NOVELTY = 0.15  # how far a new class may lie outside the span of earlier ones, in pooled covariances


def principal_axes(centred: Tensor, rank: int) -> Tensor:
    """(rank, features) rows A for which A^T A is the covariance's leading part. Spare rows are zero."""
    used = min(rank, len(centred) // 2, centred.shape[1])  # at full rank the rows could be solved for
    axes = centred.new_zeros(rank, centred.shape[1])
    if used:
        _, values, vectors = torch.svd_lowrank(centred, min(used + 8, *centred.shape))
        axes[:used] = (vectors * values).T[:used] / len(centred) ** 0.5
    return axes


def posterior_mean(mean: Tensor, rows: int, within: Tensor, centre: Tensor, between: Tensor) -> Tensor:
    """A class's mean, given that of its `rows`, if class means are drawn from N(centre, between)."""
    return centre + between @ torch.linalg.solve(between + within / rows, mean - centre)


class Mixture(Generator):
    """Low-rank Gaussians on k-means clusters: the fast back end."""

    class Config(Generator.Config):
        clusters: PositiveInt = 40
        rank: NonNegativeInt = 14
        rows_per_cluster: PositiveInt = 30  # small classes get fewer clusters
        shared: Fraction = 0.0  # the weight of a covariance pooled over all classes
        borrow: bool = False  # draws the means of small classes towards the span of earlier ones
        temperature: PositiveFloat = 1.0

        @model_validator(mode="after")
        def _can_borrow(self) -> Self:
            if self.borrow and not self.shared:
                raise ValueError("borrow=true needs the pooled covariance; set shared above 0")
            return self

    config: Config
    adjustable = ("temperature",)
    vectors: Tensor  # (components, 1 + rank, features): the mean and the axes, in eight bits
    scales: Tensor
    residuals: Tensor  # standard deviation of what the axes leave unexplained
    edges: Tensor  # condition + the cumulative share of its components
    sizes: Tensor
    pooled: Tensor

    def build(self, spec: DataSpec) -> None:
        if self.config.shared and spec.size > MAX_SHARED_FEATURES:
            raise ScholarError(
                f"a pooled covariance takes at most {MAX_SHARED_FEATURES} features; set mixture.shared=0"
            )
        self.register_buffer("vectors", torch.empty(0, 1 + self.config.rank, spec.size, dtype=torch.int8))
        self.register_buffer("edges", torch.empty(0, dtype=torch.float64))
        for name in ("scales", "residuals", "sizes"):
            self.register_buffer(name, torch.empty(0))
        if self.config.shared:  # a Cholesky factor of the summed scatter
            self.register_buffer("pooled", torch.zeros(spec.size, spec.size))

    def fit(self, lesson: Lesson) -> None:
        vars(self).pop("_table", None)
        scatter = self.pooled.double() @ self.pooled.double().T if self.config.shared else None
        estimate = self._borrowing() if self.config.borrow and len(self.sizes) > 1 else lambda mean, _: mean
        for condition, positions in enumerate(lesson.rows.groups(), lesson.syllabus.old_conditions):
            x = as_float(lesson.rows.x[positions]).flatten(1)
            clusters = k_means(x, min(self.config.clusters, len(x) // self.config.rows_per_cluster))
            self._add(condition, clusters, [estimate(rows.mean(0), len(rows)) for rows in clusters])
            if scatter is not None:
                centred = torch.cat([rows - rows.mean(0) for rows in clusters]).double()
                scatter += centred.T @ centred
        if scatter is not None:
            scatter.diagonal().add_(1e-6 * scatter.diagonal().mean() + 1e-12)
            self.pooled = torch.linalg.cholesky(scatter).float().contiguous()

    def sample(self, conditions: Tensor) -> Tensor:
        config, n, device = self.config, len(conditions), conditions.device
        chosen = torch.searchsorted(self.edges, conditions + torch.rand(n, device=device).double(), right=True)
        own = config.temperature * (1 - config.shared) ** 0.5
        weights = F.pad(own * torch.randn(n, config.rank, device=device), (1, 0), value=1) * self.scales[chosen]
        rows = chosen[:, None] * (1 + config.rank) + torch.arange(1 + config.rank, device=device)
        x = F.embedding_bag(rows, self._table, mode="sum", per_sample_weights=weights)
        if not self.spec.pixels:  # on pixels, white noise would only give samples away
            x += own * self.residuals[chosen, None] * torch.randn_like(x)
        if config.shared:
            scale = config.temperature * (config.shared / self.sizes.sum()).sqrt()
            if config.borrow:  # a mean of n rows is itself uncertain, by 1/n of the covariance
                scale = scale * (1 + 1 / self.sizes[chosen, None]).sqrt()
            x.addmm_(torch.randn_like(x).mul_(scale), self.pooled.T)
        return x.view(n, *self.spec.shape)

    @cached_property
    def _table(self) -> Tensor:
        return self.vectors.flatten(0, 1).float()

    @property
    def stored_real_samples(self) -> int:
        """A class of one row is its own mean, and one of two rows is its mean and its axis."""
        return int(self.sizes[self.sizes <= 2].sum())

    def _borrowing(self) -> Callable[[Tensor, int], Tensor]:
        """The prior that earlier components set, each weighted by its rows."""
        means, shares = self.vectors[:, 0] * self.scales[:, :1], self.sizes / self.sizes.sum()
        within = self.pooled @ self.pooled.T / self.sizes.sum()
        within.diagonal().add_(0.03 * within.diagonal().mean())
        between = means.T.cov(correction=0, aweights=shares) + NOVELTY * within
        return partial(posterior_mean, within=within, centre=shares @ means, between=between)

    def _add(self, condition: int, clusters: list[Tensor], means: list[Tensor]) -> None:
        axes = [principal_axes(rows - rows.mean(0), self.config.rank) for rows in clusters]
        vectors = torch.cat([torch.stack(means)[:, None], torch.stack(axes)], dim=1)
        variances = torch.stack([rows.var(0, correction=0).mean() for rows in clusters])
        residuals = (variances - vectors[:, 1:].square().sum(1).mean(1)).clamp(min=0).sqrt()
        scales = vectors.abs().amax(2).clamp(min=1e-12) / 127
        sizes = torch.tensor([len(rows) for rows in clusters], device=vectors.device)
        added = {
            "vectors": (vectors / scales[..., None]).round().to(torch.int8),
            "scales": scales,
            "residuals": residuals,
            "edges": condition + sizes.cumsum(0).double() / sizes.sum(),
            "sizes": sizes,
        }
        for name, values in added.items():
            setattr(self, name, torch.cat([getattr(self, name), values]))
