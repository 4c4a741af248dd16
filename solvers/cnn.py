import math

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from gr_framework import DataSpec, Gate, Listed, ScholarError, Site, Solver, ungated

SMALLEST_MAP = 4  # a stride is skipped if it would leave less, as on 8x8 images


class FlattenChannelsLast(nn.Module):
    """Flattens in memory order. `nn.Flatten` would send gradients back in a far slower layout."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class CNN(Solver):
    """Strided convolutions and one fully connected layer, each with batch normalisation."""

    class Config(Solver.Config):
        channels: Listed[PositiveInt] = Field((32, 48, 48), min_length=1)
        strides: Listed[PositiveInt] = (2, 2)  # of the first layers; the rest have 1
        hidden: PositiveInt = 128

    config: Config
    needs_images = True
    widths = ("channels", "hidden")

    def build(self, spec: DataSpec) -> int:
        if len(spec.shape) != 3:
            raise ScholarError("the cnn solver needs images, not vectors; use --solver mlp")
        channels, height, width = spec.shape
        self.blocks = nn.ModuleList()
        for index, wide in enumerate(self.config.channels):
            stride = self.config.strides[index] if index < len(self.config.strides) else 1
            stride = stride if max(height, width) >= SMALLEST_MAP * stride else 1
            kernel = 3 if index else 5
            convolution = nn.Conv2d(channels, wide, kernel, stride, kernel // 2, bias=False)
            self.blocks.append(nn.Sequential(convolution, nn.BatchNorm2d(wide)))
            channels, height, width = wide, math.ceil(height / stride), math.ceil(width / stride)
        linear = nn.Linear(channels * height * width, self.config.hidden, bias=False)
        self.blocks.append(nn.Sequential(FlattenChannelsLast(), linear, nn.BatchNorm1d(self.config.hidden)))
        self.to(memory_format=torch.channels_last)
        return self.config.hidden

    def features(self, x: Tensor, gate: Gate = ungated) -> Tensor:
        for site, block in enumerate(self.blocks):
            x = gate(site, block(x).relu_())
        return x

    def sites(self) -> list[Site]:
        return [Site(*pair) for pair in zip((*self.config.channels, self.config.hidden), self.blocks, strict=True)]
