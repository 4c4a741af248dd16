from typing import ClassVar

import torch
from torch import Tensor

from gr_framework.contracts.component import Component
from gr_framework.data.inputs import DataSpec, Inputs, in_batches
from gr_framework.learning.monitor import Monitor


class Encoder(Component):
    """A frozen transform of the inputs. The generator and the solver see only its output."""

    invertible: ClassVar[bool] = False  # whether `decode` gives inputs back

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape to read image files at, if the encoder takes images of any size."""
        return None

    def build(self, spec: DataSpec) -> DataSpec:
        """Create the network, without any download, and describe its output."""
        raise NotImplementedError

    def fit(self, x: Inputs) -> None:
        """Get the weights, once, from the first task's inputs or from a model hub."""

    def learn(self, x: Inputs, classes: Tensor, seed: int, monitor: Monitor) -> None:
        """Override this in place of `fit` to train on the first task's labels."""
        with torch.no_grad():
            self.fit(x)

    def decode(self, x: Tensor) -> Tensor:
        return x


class Raw(Encoder):
    """No encoder: pixels stay as they are, and other values are standardised on the first task."""

    invertible = True
    centre: Tensor
    scale: Tensor

    def build(self, spec: DataSpec) -> DataSpec:
        self.pixels = spec.pixels
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))
        return spec

    def fit(self, x: Inputs) -> None:
        if not self.pixels:
            values = torch.cat(list(in_batches(x, 4096))).to(self.centre)
            # The range keeps a feature that is nearly always the same from being blown up.
            scale = values.std(0, correction=0).maximum((values.amax(0) - values.amin(0)) / 8)
            self.centre, self.scale = values.mean(0), scale.where(scale > 0, scale.mean().item() or 1.0)

    def forward(self, x: Tensor) -> Tensor:
        return x if self.pixels else (x - self.centre) / self.scale

    def decode(self, x: Tensor) -> Tensor:
        return x * self.scale + self.centre
