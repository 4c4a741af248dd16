"""A small network that learns the first task, and whose inner maps then serve as features for every class."""

from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gr_framework import (
    BelowOne,
    DataSpec,
    Encoder,
    Inputs,
    Listed,
    Monitor,
    Scholar,
    ScholarError,
    as_float,
    in_batches,
    mixed_precision,
)
from solvers.encoders.patches import pooling_windows, principal_components
from solvers.quick_resnet import QuickResNet

TURNS = 4
MOST_IMAGES = 8192  # that the whitening is fitted on
SOFTNESS = 0.03  # as a share of the mean variance: directions with less than this are not blown up


def _cell_means(maps: Tensor, cells: int) -> Tensor:
    if cells == 1:
        return maps.mean((2, 3))
    windows = torch.kron(*(pooling_windows(side, cells) for side in maps.shape[2:]))
    return (maps.flatten(2) @ windows.T.to(maps.device)).flatten(1)


class Apprentice(QuickResNet):
    """With `turns`, each quarter of a batch is turned its own way, and each turn of a class is a class of its own.

    Telling up from down takes features that a few classes alone would never ask for.
    """

    views = 1

    def build(self, spec: DataSpec) -> int:
        super().build(spec)
        return self.config.channels[-1]

    def grow(self, outputs: int) -> None:
        super().grow(outputs * self._turns)

    def features(self, x: Tensor) -> Tensor:
        quarters = x.tensor_split(self._turns)
        return self.body(torch.cat([rows.rot90(turn, (2, 3)) for turn, rows in enumerate(quarters)])).mean((2, 3))

    def logits(self, features: Tensor, classifier: Any) -> Tensor:
        """The outputs of each row's own turn come first, which is where its label points."""
        quarters, classes = self.head(features).tensor_split(self._turns), len(classifier.syllabus.outputs)
        return torch.cat([rows.roll(-turn * classes, 1) for turn, rows in enumerate(quarters)])

    @property
    def _turns(self) -> int:
        return TURNS if self.config.turns else 1


class Trained(Encoder):
    """A quick-resnet that learns the first task's classes, and is then frozen. Needs no pretraining."""

    class Config(QuickResNet.Config, Encoder.Config):
        channels: Listed[PositiveInt] = Field((96, 192), min_length=1)
        side: Annotated[int, Field(ge=2, le=512)] | None = 48  # of the square that it works at; None keeps the shape
        cells: PositiveInt = 3  # along each side of every stage's map
        turns: bool = True  # each quarter turn of a class is learned as a class of its own
        features: PositiveInt | None = 1536  # whitened principal components; None keeps the cells' means as they are
        steps: PositiveInt = 3500
        batch_size: Annotated[int, Field(ge=2)] = 64
        lr: PositiveFloat = 6e-3
        weight_decay: NonNegativeFloat = 0.1
        label_smoothing: BelowOne = 0.1
        shift: NonNegativeInt = 4
        zoom: BelowOne = 0.15
        mixed_precision: bool = True

    config: Config
    centre: Tensor
    whitening: Tensor

    @classmethod
    def upgrade(cls, options: dict[str, Any], state: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return options | {"side": None, "cells": 1, "turns": False, "features": None, "mixed_precision": False}, state

    def build(self, spec: DataSpec) -> DataSpec:
        config = self.config
        if not spec.pixels:
            raise ScholarError("the trained encoder needs images with values in 0..1 or 0..255; use --encoder none")
        if config.turns and not config.side and spec.shape[1] != spec.shape[2]:
            raise ScholarError("trained.turns needs square images; set trained.side, or trained.turns=false")
        network = self._apprentice()
        network.build(spec)
        self.body, features = network.body, sum(config.channels) * config.cells**2
        if config.features:
            features = min(features, config.features)
            self.register_buffer("centre", torch.empty(0))
            self.register_buffer("whitening", torch.empty(0))
        return DataSpec((features,), pixels=False)

    def learn(self, x: Inputs, classes: Tensor, seed: int, monitor: Monitor) -> None:
        device = next(self.parameters()).device
        scholar = Scholar(None, self._apprentice(), seed=seed, device=str(device))
        images = torch.cat([(255 * self._sized(as_float(batch))).round().byte() for batch in in_batches(x, 256)])
        scholar.learn(images, classes, monitor)
        self.body.load_state_dict(scholar.solver.get_submodule("body").state_dict())
        if self.config.features:
            batches = in_batches(x[torch.randperm(len(x))[:MOST_IMAGES]], 32)
            with torch.no_grad():
                self._fit_whitening(torch.cat([self._pooled(as_float(batch.to(device))) for batch in batches]))

    def forward(self, x: Tensor) -> Tensor:
        pooled = self._pooled(x)
        if not self.config.features:
            return F.layer_norm(pooled, pooled.shape[1:])
        return (pooled.sqrt() - self.centre) @ self.whitening

    def _apprentice(self) -> Apprentice:
        return Apprentice(**{name: value for name, value in self.config if name in Apprentice.Config.model_fields})

    def _sized(self, x: Tensor) -> Tensor:
        side = self.config.side
        return F.interpolate(x, (side, side), mode="bicubic", antialias=True).clamp(0, 1) if side else x

    def _fit_whitening(self, pooled: Tensor) -> None:
        """Square roots make the means more Gaussian. The features get a mean variance of one."""
        roots = pooled.sqrt()
        variances, axes = principal_components(roots)
        softened, kept = variances + SOFTNESS * variances.mean(), slice(-(self.config.features or 0), None)
        scales = (softened[kept] * (variances / softened)[kept].mean()).rsqrt()
        self.centre, self.whitening = roots.mean(0), (axes[:, kept] * scales).contiguous()

    def _pooled(self, x: Tensor) -> Tensor:
        """Of every stage: the early ones are less tied to the first task's classes."""
        config, x = self.config, self._sized(x)
        whitening, *stages = self.body
        views, parts = (x, x.flip(3)) if config.flip else (x,), []
        maps = whitening(torch.cat(views).contiguous(memory_format=torch.channels_last))
        for stage in stages:
            with mixed_precision(x.device, config.mixed_precision):
                maps = stage(maps)
            parts.append(_cell_means(maps.float(), config.cells))
        return torch.cat(parts, dim=1).unflatten(0, (len(views), -1)).mean(0)
