"""A mixture of low-rank Gaussians for each condition, fitted in closed form and never retrained.

Nothing is stored but each condition's own Gaussians. What conditions share is derived from those when it
is needed, so the order of the classes does not matter, and dropping one leaves no trace of it.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional as F

from generators.catalogue import Catalogue, take_format_1
from generators.clusters import cluster_members
from generators.density import Density, DensityOptions
from generators.gaussians import Gaussian, fingerprints, in_own_units, reduce, rescaled, summarise
from gr_framework import (
    DataSpec,
    Fraction,
    Generator,
    Lesson,
    Renumbering,
    ScholarError,
    as_float,
    full_width_products,
    seeded,
)

MAX_POOLED_FEATURES = 8192
NOVELTY = 0.05  # how far a new class may lie outside the span of earlier ones, in pooled covariances
WIDE = 256  # features, from which a product pays for a kernel that the next class makes useless
DERIVED = ("_axes", "_edges", "_factor", "_density")


def posterior_mean(mean: Tensor, rows: int, within: Tensor, centre: Tensor, between: Tensor) -> Tensor:
    """A class's mean, given that of its `rows`, if class means are drawn from N(centre, between)."""
    return centre + between @ torch.linalg.solve(between + within / rows, mean - centre)


class Mixture(Generator):
    """Low-rank Gaussians on k-means clusters: the fast back end."""

    class Config(DensityOptions, Generator.Config):
        clusters: PositiveInt = 40
        rank: NonNegativeInt = 14
        rows_per_cluster: PositiveInt = 30  # small classes get fewer clusters
        shared: Fraction = 0.0  # in samples, the weight of the covariance pooled over all classes
        borrow: bool = False  # draws the means of small classes towards the span of earlier ones
        temperature: PositiveFloat = 1.0

        @model_validator(mode="after")
        def _can_borrow(self) -> Self:
            if self.borrow and not self.shared:
                raise ValueError("borrow=true needs the pooled covariance; set shared above 0")
            return self

    config: Config
    adjustable = ("temperature",)
    merges = True
    private_form = "private-mixture"
    absorbed: Tensor  # exposed rows that the latest merge hid, but that the checkpoint before it gives away
    inherited: Tensor  # a Cholesky factor of the scatter that format 1 pooled, or nothing

    @classmethod
    def upgrade(cls, options: dict[str, Any], state: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        state = dict(state)
        catalogue = take_format_1(state).state_dict(prefix="catalogue.")
        inherited = state.pop("pooled", torch.empty(0))
        return options, state | catalogue | {"absorbed": torch.tensor(0), "inherited": inherited}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in DERIVED}

    def build(self, spec: DataSpec) -> None:
        if self.config.shared:
            self._require_poolable("set mixture.shared=0")
        self.catalogue = Catalogue()
        self.register_buffer("absorbed", torch.tensor(0))
        self.register_buffer("inherited", torch.empty(0))

    def fit(self, lesson: Lesson) -> None:
        grouped = self.catalogue.read()
        borrow = self._borrowing() if self.config.borrow and len(self.catalogue.sizes) > 1 else lambda each: each
        for positions in lesson.rows.groups():
            x = as_float(lesson.rows.x[positions]).flatten(1)
            with seeded(lesson.seed, "mixture"):  # a class gets the same Gaussians in any task and any order
                grouped.append(list(map(borrow, self._gaussians_of(x))))
        self._keep(grouped, absorbed=0)

    def renumber(self, change: Renumbering) -> None:
        sources: dict[int, list[list[Gaussian]]] = {}
        for number, group in zip(change.conditions.tolist(), self.catalogue.read(), strict=True):
            sources.setdefault(number, []).append(group)
        dropped = [gaussian for group in sources.pop(-1, []) for gaussian in group]
        grouped = [self._joined(sources[number]) for number in range(len(sources))]
        if any(gaussian.inherited for gaussian in dropped):  # their part of it cannot be taken out
            self.inherited = self.inherited.new_empty(0)
            grouped = [[gaussian._replace(inherited=0) for gaussian in group] for group in grouped]
        exposed = self.stored_real_samples - sum(gaussian.exposed for gaussian in dropped)
        self._keep(grouped, absorbed=max(0, exposed - sum(each.exposed for group in grouped for each in group)))

    @property
    def separable(self) -> bool:
        return not self.config.borrow

    def absorb(self, other: Self) -> None:
        if len(other.inherited):
            factors = torch.cat([self.inherited, other.inherited], dim=1).double()
            self.inherited = torch.linalg.qr(factors.T).R.T.float()
        self._keep(self.catalogue.read() + other.catalogue.read(), int(self.absorbed + other.absorbed))

    def rescale(self, factor: Tensor, offset: Tensor) -> None:
        if len(self.inherited):
            self.inherited = factor[:, None] * self.inherited
        grouped = [[rescaled(gaussian, factor, offset) for gaussian in group] for group in self.catalogue.read()]
        self._keep(grouped, int(self.absorbed))

    def sample(self, conditions: Tensor) -> Tensor:
        config, catalogue, n, device = self.config, self.catalogue, len(conditions), conditions.device
        chosen = torch.searchsorted(self._edges, conditions + torch.rand(n, device=device).double(), right=True)
        own = config.temperature * (1 - config.shared) ** 0.5
        x = catalogue.means[chosen]
        axes, positions, present = self._axes
        weights = own * torch.randn(n, config.rank, device=device) * present[chosen]
        if own and len(axes):
            x += F.embedding_bag(positions[chosen], axes, mode="sum", per_sample_weights=weights)
        if not self.spec.pixels:  # on pixels, white noise would only give samples away
            x += own * catalogue.residuals[chosen].sqrt() * torch.randn_like(x)
        if config.shared:
            scale = config.temperature * (config.shared / catalogue.sizes.sum()).sqrt()
            if config.borrow:  # a mean of n rows is itself uncertain, by 1/n of the covariance
                scale = scale * (1 + 1 / catalogue.sizes[chosen, None]).sqrt()
            x.addmm_(torch.randn_like(x).mul_(scale), self._factor.T)
        return x.view(n, *self.spec.shape)

    def log_likelihood(self, x: Tensor) -> Tensor:
        with full_width_products(self.spec.size >= WIDE):
            return self._density.log_likelihood(x.flatten(1))

    def strangeness(self, x: Tensor) -> Tensor:
        with full_width_products(self.spec.size >= WIDE):
            return self._density.strangeness(x.flatten(1))

    @property
    def stored_real_samples(self) -> int:
        return int(self.catalogue.exposed.sum() + self.absorbed)

    def _keep(self, grouped: list[list[Gaussian]], absorbed: int) -> None:
        self.catalogue.write(grouped)
        self.absorbed = self.absorbed.new_tensor(absorbed)
        for name in DERIVED:
            vars(self).pop(name, None)

    def _gaussians_of(self, x: Tensor) -> list[Gaussian]:
        """Standardised rows are in the first task's units, on which a class's Gaussians must not depend."""
        rank, pixels, standardised = self.config.rank, self.spec.pixels, self.spec.standardised
        guide = in_own_units(x) if standardised else x
        order = fingerprints(guide).argsort()
        clusters = (order[members] for members in cluster_members(guide[order], self._clusters_for(len(x))))
        return [summarise(x[rows], rank, pixels, guide[rows] if standardised else None) for rows in clusters]

    def _clusters_for(self, rows: int) -> int:
        return max(1, min(self.config.clusters, rows // self.config.rows_per_cluster))

    def _joined(self, groups: list[list[Gaussian]]) -> list[Gaussian]:
        if len(groups) == 1:
            return groups[0]
        parts = [gaussian for group in groups for gaussian in group]
        return reduce(parts, self._clusters_for(sum(part.rows for part in parts)), self.config.rank, self.spec.pixels)

    def _scatter(self, with_residuals: bool = True) -> Tensor:
        """In double precision, and positive definite despite rounding."""
        scatter, inherited = self.catalogue.scatter(with_residuals).double(), self.inherited.double()
        floor = 0 if self.spec.standardised else 1e-6 * scatter.diagonal().mean()  # units may differ by any factor
        scatter.diagonal().mul_(1 + 1e-3).add_(floor + 1e-30)
        return scatter.addmm_(inherited, inherited.T) if len(inherited) else scatter

    def _borrowing(self) -> Callable[[Gaussian], Gaussian]:
        """The prior that earlier Gaussians set, each weighted by its rows."""
        means, sizes = self.catalogue.means, self.catalogue.sizes
        within, shares = self._scatter().float() / sizes.sum(), sizes / sizes.sum()
        within.diagonal().add_(0.03 * within.diagonal().mean() + 1e-12)
        between = means.T.cov(correction=0, aweights=shares) + NOVELTY * within
        return lambda new: new._replace(mean=posterior_mean(new.mean, new.rows, within, shares @ means, between))

    def _require_poolable(self, fix: str) -> None:
        if self.spec.size > MAX_POOLED_FEATURES:
            raise ScholarError(f"a pooled covariance takes at most {MAX_POOLED_FEATURES} features; {fix}")

    @cached_property
    def _axes(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.catalogue.axes, *self.catalogue.padded(self.config.rank)

    @cached_property
    def _edges(self) -> Tensor:
        """A condition's Gaussians divide the interval from its number to the next by their shares."""
        conditions, edges = self.catalogue.conditions, self.catalogue.shares.cumsum(0)
        last = conditions.diff(append=conditions[-1:] + 1) > 0
        return edges.where(~last, conditions + 1)  # exactly, whatever the sum's rounding

    @cached_property
    def _factor(self) -> Tensor:
        return torch.linalg.cholesky(self._scatter(with_residuals=not self.spec.pixels)).float()

    @cached_property
    def _density(self) -> Density:
        self._require_poolable("use an encoder, or another --solver")
        within = self._scatter().float() / (self.catalogue.sizes - 1).sum().clamp(min=1)
        return Density(self.catalogue, within, self.config, self.spec)
