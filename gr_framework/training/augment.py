"""Random distortions of a whole batch at once, on its device."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor
from torch.nn import functional as F

from gr_framework.options import BelowOne, Options


class Augmentation(Options):
    shift: NonNegativeInt = 0  # whole pixels, as in pad-and-crop
    flip: bool = False
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0  # degrees
    zoom: BelowOne = 0.0  # for each axis, as a share of the side
    elastic: NonNegativeFloat = 0.0  # standard deviation of a smooth warp, in pixels
    noise: NonNegativeFloat = 0.0

    @property
    def geometric(self) -> list[str]:
        """The active settings that need images."""
        return [name for name in ("shift", "flip", "rotate", "zoom", "elastic") if getattr(self, name)]


def augment(x: Tensor, settings: Augmentation) -> Tensor:
    if settings.geometric:
        x = F.grid_sample(x, _grid(x, settings), align_corners=False)
    return x.add(torch.randn_like(x), alpha=settings.noise) if settings.noise else x


def _grid(x: Tensor, settings: Augmentation) -> Tensor:
    n, _, height, width = x.shape
    turn, zoom_x, zoom_y, coin = torch.rand(4, n, 1, 1, device=x.device) * 2 - 1
    shift_x, shift_y = torch.randint(-settings.shift, settings.shift + 1, (2, n, 1, 1), device=x.device)
    angle = torch.deg2rad(turn * settings.rotate)
    mirror = torch.where(coin < 0, -1, 1) if settings.flip else 1
    # Pixel coordinates from the centre, so that a rotation does not shear a non-square image.
    across = (torch.arange(width, device=x.device) - (width - 1) / 2) * (1 + zoom_x * settings.zoom) * mirror
    down = (torch.arange(height, device=x.device)[:, None] - (height - 1) / 2) * (1 + zoom_y * settings.zoom)
    source_x = (across * angle.cos() + shift_x) - down * angle.sin()
    source_y = (across * angle.sin() + shift_y) + down * angle.cos()
    if settings.elastic:
        knots = torch.randn(n, 2, 5, 5, device=x.device) * settings.elastic
        warp = F.interpolate(knots, (height, width), mode="bilinear", align_corners=True)
        source_x, source_y = source_x + warp[:, 0], source_y + warp[:, 1]
    return torch.stack([source_x * (2 / width), source_y * (2 / height)], dim=-1)
