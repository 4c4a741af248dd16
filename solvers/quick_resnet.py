"""A shallow residual network that learns photographs in a few passes."""

import math
from functools import reduce

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from gr_framework import DataSpec, Listed, ScholarError, Solver
from solvers.resnet import normalised_convolution


def quarter_turns(x: Tensor) -> Tensor:
    """Each image, padded to a square, and then its three turns: (n, ...) -> (4 n, ...)."""
    height, width = x.shape[2:]
    turns = [F.pad(x, (0, max(0, height - width), 0, max(0, width - height)))]
    for _ in range(3):
        turns.append(turns[-1].flip(3).transpose(2, 3))
    return torch.stack(turns, dim=1).flatten(0, 1)


class Whitening(nn.Module):
    """Standardised cosine transforms of 2x2 patches, which in photographs are nearly uncorrelated."""

    basis: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        cosines = ((math.pi / n * torch.arange(n)[:, None] * (torch.arange(n) + 0.5)).cos() for n in (channels, 2, 2))
        basis = F.normalize(reduce(torch.kron, cosines), dim=1)
        self.register_buffer("basis", basis.view(-1, channels, 2, 2), persistent=False)
        self.standardise = nn.BatchNorm2d(len(basis), eps=5e-4, affine=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.standardise(F.conv2d(x, self.basis, stride=2))


class Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        convolution, normalisation = normalised_convolution(inputs, outputs, 3, 1)
        self.narrow = nn.Sequential(convolution, nn.MaxPool2d(2, ceil_mode=True), normalisation)
        self.branch = normalised_convolution(outputs, outputs, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.narrow(x).relu_()
        return x + self.branch(x).relu_()


class QuickResNet(Solver):
    """Whitened patches, then max-pooled residual stages: the most accuracy for a CPU's time."""

    class Config(Solver.Config):
        channels: Listed[PositiveInt] = Field((64, 128), min_length=1)
        cells: PositiveInt = 1  # along each side of the last map, whose means are the features
        turns: bool = False  # it looks at all four quarter turns of an image

    config: Config
    needs_images = True
    widths = ("channels",)

    @property
    def views(self) -> int:
        return 4 if self.config.turns else 1

    def build(self, spec: DataSpec) -> int:
        if len(spec.shape) != 3 or min(spec.shape[1:]) < 2:
            raise ScholarError("the quick-resnet solver needs images of at least 2 px; use --solver mlp")
        channels = self.config.channels
        self.body = nn.Sequential(Whitening(spec.shape[0]), *map(Stage, (4 * spec.shape[0], *channels), channels))
        self.to(memory_format=torch.channels_last)
        return self.views * channels[-1] * self.config.cells**2

    def features(self, x: Tensor) -> Tensor:
        maps = self.body(quarter_turns(x) if self.config.turns else x)
        return F.adaptive_avg_pool2d(maps, self.config.cells).reshape(len(x), -1) / self.views
