import copy
from typing import Self

import torch
from torch import Tensor

from gr_framework.components.encoder import Encoder
from gr_framework.data.inputs import DataSpec, Inputs, in_batches
from gr_framework.data.scale import IMAGE_GAP, VECTOR_GAP, extents_of, wild_rows

ROUNDING = 1e-5  # a feature that varies less, as a share of its size, is a constant that was rounded


class Raw(Encoder):
    """No encoder: pixels stay as they are, and other values are standardised on the first task."""

    invertible = True
    centre: Tensor
    scale: Tensor

    def build(self, spec: DataSpec) -> DataSpec:
        self.pixels = spec.pixels
        self.register_buffer("centre", torch.zeros((), dtype=torch.float64 if spec.precise else torch.float32))
        self.register_buffer("scale", torch.ones_like(self.centre))
        return DataSpec(spec.shape, spec.pixels, standardised=not spec.pixels)

    def fit(self, x: Inputs) -> None:
        if not self.pixels:
            values = torch.cat(list(in_batches(x, 4096)))
            wild = wild_rows(extents_of(values.cpu().numpy()), IMAGE_GAP if values.ndim == 4 else VECTOR_GAP)
            values = values[~wild].to(self.centre)
            # The range keeps a feature that is nearly always the same from being blown up.
            scale = values.std(0, correction=0).maximum((values.amax(0) - values.amin(0)) / 8)
            self.centre, self.scale = values.mean(0), scale.where(scale > 0, scale.mean().item() or 1.0)

    def refitted(self, samples: Tensor) -> Self:
        """A copy that is standardised on these rows alone. They are in this one's units."""
        constant = samples.amax(0) - samples.amin(0) < ROUNDING * (1 + samples[0].abs())
        fresh = copy.deepcopy(self)
        fresh.fit(self.decode(samples.where(~constant, samples[0])))
        return fresh

    def forward(self, x: Tensor) -> Tensor:
        return x if self.pixels else ((x - self.centre) / self.scale).float()

    def decode(self, x: Tensor) -> Tensor:
        return x * self.scale + self.centre
