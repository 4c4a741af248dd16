"""Residual networks for small images (He et al. 2016)."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from gr_framework import DataSpec, Listed, ScholarError, Solver


def normalised_convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = normalised_convolution(inputs, outputs, 3, stride)
        self.second = normalised_convolution(outputs, outputs, 3, 1)
        reshapes = stride > 1 or inputs != outputs
        self.shortcut = normalised_convolution(inputs, outputs, 1, stride) if reshapes else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


class ResNet(Solver):
    """Stages of residual blocks. The default is sized for a CPU."""

    class Config(Solver.Config):
        channels: Listed[PositiveInt] = Field((32, 64, 128), min_length=1)
        blocks: PositiveInt = 1  # per stage
        stem_stride: PositiveInt = 2

    config: Config
    needs_images = True
    widths = ("channels",)

    def build(self, spec: DataSpec) -> int:
        if len(spec.shape) != 3:
            raise ScholarError("the resnet solver needs images, not vectors; use --solver mlp")
        inputs = self.config.channels[0]
        self.body = nn.Sequential(
            normalised_convolution(spec.shape[0], inputs, 3, self.config.stem_stride), nn.ReLU(True)
        )
        for stage, outputs in enumerate(self.config.channels):
            for block in range(self.config.blocks):
                self.body.append(Block(inputs, outputs, stride=2 if stage and not block else 1))
                inputs = outputs
        self.to(memory_format=torch.channels_last)
        return inputs

    def features(self, x: Tensor) -> Tensor:
        return self.body(x).mean((2, 3))
