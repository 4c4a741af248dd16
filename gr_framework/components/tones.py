"""Histogram matching: gives each condition's samples the grey levels of its real rows.

Generated images are blurred or have faint ghosts, and a solver learns to tell them from real
ones by that. A monotone curve on the pixel values removes much of the difference.
"""

import torch
from torch import Tensor, nn

from gr_framework.data.inputs import as_float
from gr_framework.data.syllabus import Renumbering

BINS = 512  # over -0.5 to 1.5, since samples may overshoot


class Tones(nn.Module):
    real: Tensor  # (conditions, 256): the share of real pixels at or below each level
    curves: Tensor  # (conditions, BINS)

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("real", torch.empty(0, 256))
        self.register_buffer("curves", torch.empty(0, BINS, dtype=torch.uint8))

    def add_condition(self, real: Tensor) -> None:
        levels = real if real.dtype == torch.uint8 else (real * 255).round().to(torch.uint8)
        shares = levels.flatten().bincount(minlength=256).cumsum(0) / levels.numel()
        self.real = torch.cat([self.real, shares[None]])

    def absorb(self, other: "Tones") -> None:
        self.real, self.curves = torch.cat([self.real, other.real]), torch.cat([self.curves, other.curves])

    def renumber(self, change: Renumbering) -> None:
        self.real, self.curves = change.blend(self.real), change.blend(self.curves).round().to(torch.uint8)

    def calibrate(self, samples: Tensor) -> None:
        """Fit the curves to (conditions, n, *shape) raw samples."""
        counts = torch.stack([_bins(each).flatten().bincount(minlength=BINS) for each in samples])
        ranks = (counts.cumsum(1) - counts / 2) / samples[0].numel()
        self.curves = torch.searchsorted(self.real, ranks).clamp(max=255).to(torch.uint8)

    def forward(self, x: Tensor, conditions: Tensor) -> Tensor:
        return as_float(self.curves[conditions].gather(1, _bins(x).flatten(1))).view(x.shape)


def _bins(x: Tensor) -> Tensor:
    return ((x + 0.5) * (BINS / 2)).clamp_(0, BINS - 1).long()
