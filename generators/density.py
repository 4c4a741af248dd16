"""How likely and how strange a row is, from the stored Gaussians alone. docs/photographs.md gives the formulas."""

from functools import cached_property

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from generators.catalogue import Catalogue
from gr_framework import DataSpec, Options

# Chosen on held-out photographs, drawings, sentence embeddings and tables.
FEW_FEATURES = 40  # a covariance of fewer is well measured, so it needs less shrinking and less caution
TYPICALITY = 0.02  # the variance of how strongly a row shows its class, along the line from the centre
SHARPNESS = 1.45
OFF_SPAN = 0.05  # for strangeness: the weight of the directions in which no two means differ


class DensityOptions(Options):
    shrinkage: float = Field(1.0, ge=1e-3)  # how much of a sphere is added to the pooled covariance
    own_axes: NonNegativeFloat = 0.1  # the weight of a Gaussian's own axes beside that covariance
    mean_noise: float = Field(0.2, gt=-1)  # distances to a mean of n rows are divided by 1 + this / n


class Density:
    """Works in the space in which the pooled covariance is the identity and the means' centre is the origin."""

    def __init__(self, catalogue: Catalogue, within: Tensor, settings: DensityOptions, spec: DataSpec) -> None:
        shares = catalogue.shares.float()
        self.centre = shares @ catalogue.means / shares.sum()
        units = _units(catalogue, self.centre) if spec.standardised else torch.ones_like(self.centre)
        between = ((catalogue.means - self.centre) / units).square().mean(0)
        if spec.pixels:  # a sphere, since whitening would blow up the patterns that strokes and edges seldom make
            within, between = within.diagonal().mean().expand_as(between).diag(), between.mean().expand_as(between)
        self.whitening = _whitening(within / units.outer(units), between, settings.shrinkage) / units[:, None]
        self.means = (catalogue.means - self.centre) @ self.whitening
        self.widths = 1 + settings.mean_noise / catalogue.sizes
        self.axes, self.log_determinants = _inverted(self._extra_axes(catalogue, settings.own_axes))
        self.offsets = (self.axes * self.means[:, None]).sum(2)
        self.members, self.log_shares = _members(catalogue.conditions, shares)
        # Real rows stray towards other classes far more often than Gaussians do, in proportion to the gaps.
        features, spread = len(within), shares @ self.means.square().sum(1) / shares.sum()
        gaussian = (features + 4) ** 0.5  # about as steep as a Gaussian is at a typical row
        self.sharpness = float((SHARPNESS * ((features + FEW_FEATURES) / spread).sqrt()).clamp(1, gaussian))

    def log_likelihood(self, x: Tensor) -> Tensor:
        """(n, conditions). It falls with the distance and not with its square, which gives heavy tails."""
        distances = self._squared_distances((x - self.centre) @ self.whitening)
        each = -self.sharpness * (1 + distances).sqrt()
        return (each[:, self.members] + self.log_shares).logsumexp(2)

    def strangeness(self, x: Tensor) -> Tensor:
        """(n,). The log of the distance to the nearest Gaussian, mostly in the directions that tell classes apart."""
        z = (x - self.centre) @ self.whitening
        distances = _squared_gaps(z @ self._span, self.means @ self._span) + OFF_SPAN * self._squared_distances(z)
        typical = self._span.shape[1] + OFF_SPAN * len(self.centre)  # so that it keeps its scale as classes are added
        return (distances.amin(1) / typical + OFF_SPAN).log()

    def _squared_distances(self, z: Tensor) -> Tensor:
        """(n, Gaussians): minus twice the Gaussian log-likelihood, up to a constant."""
        along = (z @ self.axes.flatten(0, 1).T).unflatten(1, self.offsets.shape) - self.offsets
        mahalanobis = (_squared_gaps(z, self.means) - along.square().sum(2)).clamp(min=0)
        return mahalanobis / self.widths + self.log_determinants

    def _extra_axes(self, catalogue: Catalogue, weight: float) -> Tensor:
        """(Gaussians, rank, features): the U for which each covariance is I + U.T @ U."""
        positions, present = catalogue.padded(int(catalogue.ranks.max()))
        own = (catalogue.axes @ self.whitening)[positions].mul_(weight**0.5 * present[..., None])
        return torch.cat([own, TYPICALITY**0.5 * self.means[:, None]], dim=1)

    @cached_property
    def _span(self) -> Tensor:
        """A basis, as columns, of the directions in which means differ."""
        _, values, directions = torch.linalg.svd(self.means, full_matrices=False)
        return directions[values > 1e-3 * values[0].clamp(min=1)].T.contiguous()


def _units(catalogue: Catalogue, centre: Tensor) -> Tensor:
    """Each feature's spread over all classes, and not only the first task's. A rare feature is not blown up."""
    squares = catalogue.variances + (catalogue.means - centre).square()
    shares = catalogue.shares.float()
    units = (shares @ squares / shares.sum()).maximum(squares.amax(0) / 9).sqrt()
    return units.where(units > 1e-5 * (1 + centre.abs()), 1)


def _whitening(within: Tensor, between: Tensor, shrinkage: float) -> Tensor:
    """The inverse of a factor of the shrunk covariance. `between` is each feature's variance over the means."""
    total = within.diagonal() + between
    # A sphere, but wider along features of a larger scale.
    target = total.clamp(min=max(float(total.median()), 1e-3 * float(total.mean()), 1e-12))
    level = float((within.diagonal() / target).mean())
    level = level if level > 1e-9 else 1  # classes of one row have no spread
    ridge = level * shrinkage * len(within) / (len(within) + FEW_FEATURES) * target
    identity = torch.eye(len(within), device=within.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(within + ridge.diag()), identity, upper=False).T


def _inverted(axes: Tensor) -> tuple[Tensor, Tensor]:
    """By Woodbury's identity, the V for which (I + U.T @ U)^-1 is I - V.T @ V; and the log-determinant."""
    identity = torch.eye(axes.shape[1], device=axes.device)
    factor = torch.linalg.cholesky(identity + axes @ axes.mT)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    return inverse @ axes, 2 * factor.diagonal(dim1=1, dim2=2).log().sum(1)


def _members(conditions: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Each condition's Gaussians and their log shares, padded to one length with shares of nothing."""
    counts = conditions.bincount().tolist()
    members = torch.arange(len(conditions), device=conditions.device).split(counts)
    pad = torch.nn.utils.rnn.pad_sequence
    return pad(list(members), True), pad(list(shares.log().split(counts)), True, -torch.inf)


def _squared_gaps(a: Tensor, b: Tensor) -> Tensor:
    return F.relu(a.square().sum(1, keepdim=True) - 2 * a @ b.T + b.square().sum(1))
