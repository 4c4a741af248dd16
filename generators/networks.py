"""Networks that the VAE and the GAN share: one reads a row, the other writes one."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from gr_framework import DataSpec, GrowingEmbedding, Listed, Options, ScholarError


class Architecture(Options):
    network: Literal["mlp", "conv"] = "mlp"
    latent: PositiveInt = 24
    hidden: Listed[PositiveInt] = Field((400, 400), min_length=1)
    channels: PositiveInt = 16
    feature_loss: NonNegativeFloat = 0.0  # the weight of matching `Textures`


class Dense(nn.Module):
    """Fully connected layers. A condition shifts every hidden layer."""

    def __init__(self, sizes: list[int], conditional: bool, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.shifts = nn.ModuleList(GrowingEmbedding(size, scale=0.3) for size in sizes[1:-1] if conditional)
        self.activation = activation

    def forward(self, x: Tensor, conditions: Tensor) -> Tensor:
        *hidden, last = self.layers
        for index, layer in enumerate(hidden):
            x = self.activation(layer(x) + self.shifts[index](conditions) if self.shifts else layer(x))
        return last(x)


class Reader(nn.Module):
    """(n, *shape) -> (n, outputs): the VAE's encoder and the GAN's critic."""

    def __init__(self, spec: DataSpec, design: Architecture, outputs: int, conditional: bool, slope: float = 0) -> None:
        super().__init__()
        activation = nn.LeakyReLU(slope, inplace=True) if slope else nn.ReLU(inplace=True)
        self.front, size = nn.Sequential(), spec.size
        if design.network == "conv":
            size, wide = math.prod(_coarse_shape(spec, design)), design.channels
            self.front = nn.Sequential(
                nn.Conv2d(spec.shape[0], wide, 3, 2, 1), activation, nn.Conv2d(wide, 2 * wide, 3, 2, 1), activation
            )
            self.to(memory_format=torch.channels_last)
        self.dense = Dense([size, *reversed(design.hidden), outputs], conditional, activation)

    def forward(self, x: Tensor, conditions: Tensor) -> Tensor:
        return self.dense(self.front(x).flatten(1), conditions)


class Writer(nn.Module):
    """(n, latent) -> (n, *shape), as logits if the data are pixels."""

    def __init__(self, spec: DataSpec, design: Architecture, conditional: bool) -> None:
        super().__init__()
        activation = nn.ReLU(inplace=True)
        self.spec, self.coarse, self.back = spec, spec.shape, nn.Sequential()
        if design.network == "conv":
            self.coarse, wide = _coarse_shape(spec, design), design.channels
            self.back = nn.Sequential(
                nn.ReLU(),
                nn.ConvTranspose2d(2 * wide, wide, 4, 2, 1),
                activation,
                nn.ConvTranspose2d(wide, spec.shape[0], 4, 2, 1),
            )
            self.to(memory_format=torch.channels_last)
        self.dense = Dense([design.latent, *design.hidden, math.prod(self.coarse)], conditional, activation)

    def forward(self, z: Tensor, conditions: Tensor) -> Tensor:
        x = self.back(self.dense(z, conditions).view(-1, *self.coarse)).contiguous()
        return x if x.shape[1:] == self.spec.shape else x[..., : self.spec.shape[1], : self.spec.shape[2]]


def _coarse_shape(spec: DataSpec, design: Architecture) -> tuple[int, ...]:
    if len(spec.shape) != 3:
        raise ScholarError("a convolutional generator needs images, not vectors; set generator.network=mlp")
    return 2 * design.channels, math.ceil(spec.shape[1] / 4), math.ceil(spec.shape[2] / 4)
