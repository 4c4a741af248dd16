import torch
from torch import Tensor

from gr_framework.components.encoder import Encoder
from gr_framework.data.inputs import DataSpec, Inputs, in_batches


class Raw(Encoder):
    """No encoder: pixels stay as they are, and other values are standardised on the first task."""

    invertible = True
    centre: Tensor
    scale: Tensor

    def build(self, spec: DataSpec) -> DataSpec:
        self.pixels, self.usual = spec.pixels, spec.scale
        self.register_buffer("centre", torch.zeros((), dtype=torch.float64 if spec.precise else torch.float32))
        self.register_buffer("scale", torch.ones_like(self.centre))
        return DataSpec(spec.shape, spec.pixels)

    def fit(self, x: Inputs) -> None:
        if not self.pixels:
            values = torch.cat(list(in_batches(x, 4096))).to(self.centre)
            if self.usual:  # a wild row has no say
                low, high = self.usual
                values = values[(values.flatten(1) - (low + high) / 2).abs().amax(1) <= high - low]
            # The range keeps a feature that is nearly always the same from being blown up.
            scale = values.std(0, correction=0).maximum((values.amax(0) - values.amin(0)) / 8)
            self.centre, self.scale = values.mean(0), scale.where(scale > 0, scale.mean().item() or 1.0)

    def forward(self, x: Tensor) -> Tensor:
        return x if self.pixels else ((x - self.centre) / self.scale).float()

    def decode(self, x: Tensor) -> Tensor:
        return x * self.scale + self.centre
