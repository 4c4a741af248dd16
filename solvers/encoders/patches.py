"""Features from a dictionary of whitened patches (Coates et al. 2011), learned without labels."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gr_framework import DataSpec, Encoder, Inputs, ScholarError, as_float, in_batches
from solvers.encoders.pieces import in_pieces

MOST_IMAGES = 2500  # that the fit looks at
PATCHES_PER_FILTER = 64
CACHED_MATCHES = 2**20


def principal_components(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Variances, none of them zero, and the axes as columns."""
    variances, axes = torch.linalg.eigh(torch.atleast_2d(rows.T.cov(correction=0)).double())
    return (variances.clamp(min=0) + 1e-3 * variances.mean() + 1e-12).float(), axes.float()


def pooling_windows(length: int, cells: int) -> Tensor:
    """(cells, length): Gaussian windows that each sum to one."""
    position = (torch.arange(length) + 0.5) * cells / length - 0.5
    return (-(((position - torch.arange(cells)[:, None]) / 0.4) ** 2) / 2).softmax(1)


class Patches(Encoder):
    """Matches patches against a dictionary from the first task. Needs no pretraining."""

    class Config(Encoder.Config):
        size: PositiveInt = 5
        filters: PositiveInt = 384
        threshold: NonNegativeFloat = 0.1
        cells: PositiveInt = 4  # along each side
        flip: bool = False  # an image and its mirror get the same features
        features: PositiveInt = 2304

    config: Config
    whitening: Tensor
    offset: Tensor
    softness: Tensor  # keeps a flat patch from being blown up to unit length
    dictionary: Tensor
    windows: Tensor
    centre: Tensor
    cell_axes: Tensor
    filter_axes: Tensor
    kept: Tensor
    scale: Tensor

    def build(self, spec: DataSpec) -> DataSpec:
        config = self.config
        if not spec.pixels or min(spec.shape[1:]) < config.size:
            raise ScholarError(f"the patches encoder needs images of at least {config.size} px; use --encoder none")
        windows = (pooling_windows(side - config.size + 1, config.cells) for side in spec.shape[1:])
        self.register_buffer("windows", torch.kron(*windows), persistent=False)
        for name in ("whitening", "offset", "softness", "dictionary", "centre", "cell_axes", "filter_axes", "scale"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("kept", torch.empty(min(config.features, 2 * config.filters * config.cells**2)))
        return DataSpec((len(self.kept),), pixels=False)

    def fit(self, x: Inputs) -> None:
        images = torch.cat(list(in_batches(x[torch.randperm(len(x))[:MOST_IMAGES]], 256))).to(self.windows.device)
        self._fit_dictionary(as_float(images))
        self._fit_projection(torch.cat([self._pooled(as_float(batch)) for batch in images.split(64)]))

    def forward(self, x: Tensor) -> Tensor:
        return self._rotated(self._pooled(x)).index_select(1, self.kept) * self.scale

    def _fit_dictionary(self, images: Tensor) -> None:
        size = self.config.size
        patches = images.unfold(2, size, 1).unfold(3, size, 1).permute(0, 2, 3, 1, 4, 5)
        places = [torch.randint(n, (PATCHES_PER_FILTER * self.config.filters,)) for n in patches.shape[:3]]
        patches = patches[tuple(places)].flatten(1)
        variances, axes = principal_components(patches)
        whitening = axes * (variances + 2e-3 * variances.mean()).rsqrt()
        self.whitening, self.offset = whitening.T.reshape(-1, images.shape[1], size, size), -patches.mean(0) @ whitening
        white = patches @ whitening + self.offset
        self.softness = (0.3 * white.norm(dim=1).mean()).square() + 1e-12
        white = self._normalised(white)
        self.dictionary = F.normalize(white[: self.config.filters], dim=1)
        for _ in range(8):  # spherical k-means, in which a patch and its negative are alike
            matches = white @ self.dictionary.T
            winners = matches * F.one_hot(matches.abs().argmax(1), self.config.filters)
            self.dictionary = F.normalize(self.dictionary + winners.T @ white, dim=1)

    def _fit_projection(self, pooled: Tensor) -> None:
        """Principal components over filters and over cells apart, which one task has enough images for."""
        self.centre = pooled.mean(0)
        centred = pooled - self.centre
        variances, self.filter_axes = principal_components(centred.flatten(0, 1))
        _, self.cell_axes = principal_components((centred @ self.filter_axes * variances.rsqrt()).mT.flatten(0, 1))
        variances, self.kept = self._rotated(pooled).square().mean(0).topk(len(self.kept))
        self.scale = (variances + 3e-3 * variances.mean() + 1e-12).rsqrt()

    def _normalised(self, white: Tensor) -> Tensor:
        return white * (white.square().sum(-1, keepdim=True) + self.softness).rsqrt()

    def _pooled(self, x: Tensor) -> Tensor:
        """(n, cells^2, 2 * filters): how much of each filter, and of its negative, each cell holds."""
        return in_pieces(self._matched, x, CACHED_MATCHES / (self.windows.shape[1] * self.config.filters))

    def _matched(self, x: Tensor) -> Tensor:
        views, threshold = [], self.config.threshold
        for view in (x, x.flip(3)) if self.config.flip else (x,):
            white = F.conv2d(view, self.whitening, self.offset).flatten(2).mT.contiguous()
            matches = self._normalised(white) @ self.dictionary.T
            above, below = self.windows @ matches.clamp(min=threshold), self.windows @ matches.clamp_(max=-threshold)
            views.append((torch.cat([above, -below], dim=2) - threshold).clamp(min=1e-6).sqrt())
        return torch.stack(views).mean(0)

    def _rotated(self, pooled: Tensor) -> Tensor:
        return (self.cell_axes.T @ (pooled - self.centre) @ self.filter_axes).flatten(1)
