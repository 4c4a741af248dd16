"""Arrays of images, brought to a scholar's scale and channels."""

import numpy as np
import torch
from torch import Tensor

from gr_framework.console import warn
from gr_framework.data import scale
from gr_framework.data.scale import Range


def checked_window(extents: np.ndarray, dtype: np.dtype, learned: Range | None) -> Range:
    """Black and white for these images, unless they are on another scale than the `learned` one."""
    usual = extents[~scale.wild_rows(extents, scale.IMAGE_GAP)] if learned and dtype.itemsize > 1 else extents
    shown = scale.window(*scale.range_of(usual), dtype, learned)
    if dtype == np.uint8 and shown[1] > 255:
        raise scale.mismatch(scale.range_of(usual), shown)
    if learned or usual.min() < 0:
        scale.check_pictures(usual, shown, learned or scale.BYTES)
    return shown


def as_pixels(values: np.ndarray, channels: int, learned: Range | None) -> Tensor:
    """Bytes, if that loses nothing, and otherwise floats in [0, 1]."""
    extents = scale.extents_of(values)
    black, white = shown = checked_window(extents, values.dtype, learned)
    if len(rows := np.flatnonzero(np.abs((extents - black) / (white - black) - 0.5).max(1) > 4)):
        raise scale.wild_row(rows[0], extents, shown)
    if values.dtype == np.uint8 and shown == scale.BYTES and values.shape[1] == channels:
        return torch.from_numpy(np.require(values, requirements=["C", "W"]))
    if channels == 1 < values.shape[1] and _has_colour(values, (white - black) / 50):
        warn_of_grey()
    pieces = [_levels(values[start : start + 1024], shown, channels) for start in range(0, len(values), 1024)]
    if all(piece.dtype == torch.uint8 for piece in pieces):
        return torch.cat(pieces)
    return torch.cat([piece if piece.is_floating_point() else piece / 255 for piece in pieces])


def _has_colour(values: np.ndarray, noise: float) -> bool:
    return any(np.ptp(image[:3].astype(np.float32), axis=0).max() > noise for image in values)


def _levels(values: np.ndarray, shown: Range, channels: int) -> Tensor:
    black, white = shown
    x = torch.from_numpy(np.array(values - np.float64(black) if black else values, np.float32, order="C"))
    x = x.mul_(255 / (white - black)).clamp_(0, 255)
    if x.shape[1] == 4 and channels != 4:
        x = torch.lerp(torch.tensor(255.0), x[:, :3], x[:, 3:] / 255)
    if x.shape[1] == 3 and channels == 1:
        x = torch.einsum("nchw,c->nhw", x, torch.tensor([0.299, 0.587, 0.114]))[:, None]
    x = x.expand(-1, 3, -1, -1) if x.shape[1] == 1 and channels > 1 else x
    x = torch.cat([x, torch.full_like(x[:, :1], 255)], 1) if x.shape[1] < channels else x
    whole = (x - x.round()).abs() < 1e-3  # value by value, so that no image decides how another is read
    return (x.round().to(torch.uint8) if whole.all() else x.round().where(whole, x).div(255)).contiguous()


def warn_of_grey() -> None:
    warn("this scholar learned grey images, so these colour images are turned grey; to use colour, start a new run")
