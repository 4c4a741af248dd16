"""The user's inputs, in one form: channels-first images or flat vectors."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gr_framework.data.images import ImageFiles
from gr_framework.errors import ScholarError

MAX_VALUES = 3 * 128 * 128  # per row, without an encoder: beyond it the networks outgrow memory
CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class DataSpec:
    shape: tuple[int, ...]  # (channels, height, width) or (features,)
    pixels: bool  # images with values in [0, 1]; otherwise values have no bounds

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Encoded:
    """Rows that have been through the scholar's encoder already."""

    values: Tensor

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "Encoded":
        return Encoded(self.values[index])


Inputs = Tensor | ImageFiles


def as_float(x: Tensor) -> Tensor:
    """Pixels are kept as bytes until a batch needs them."""
    return x.float().div_(255) if x.dtype == torch.uint8 else x


def in_batches(x: Inputs, size: int) -> Iterator[Tensor]:
    return iter(x.split(size)) if isinstance(x, Tensor) else x.batches(size)


def shape_of(x: Any) -> tuple[int, ...]:
    """The shape of one row of an array, with channels first."""
    return _arranged(x).shape[1:]


def typical_shape(x: Any) -> tuple[int, ...]:
    """The shape of a usual row: (channels, height, width) or (features,)."""
    return x.typical_shape if isinstance(x, ImageFiles) else _arranged(x).shape[1:]


def row_keys(x: Any) -> np.ndarray:
    """A hash of each row's content alone."""
    rows = (path.read_bytes() for path in x.paths) if isinstance(x, ImageFiles) else (r.tobytes() for r in _arranged(x))
    return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in rows), "<u8")


def describe(x: Any, image_shape: tuple[int, ...] | None = None) -> DataSpec:
    """The kind of data that `x` is. An encoder that takes any size gives its `image_shape`."""
    if isinstance(x, ImageFiles):
        return DataSpec(image_shape or x.pixel_shape(), pixels=True)
    values = _arranged(x)
    # Images that use little of their range, such as 0/1 masks in bytes, would be learned as black.
    white = _white(values) if values.ndim == 4 else None
    spec = DataSpec(values.shape[1:], pixels=white is not None and bool(values.max() >= white / 8))
    if image_shape and spec.pixels:
        return DataSpec(image_shape, pixels=True)
    if spec.size > MAX_VALUES:
        raise ScholarError(
            f"rows of {spec.size} values exceed the limit of {MAX_VALUES}; use --encoder timm for images"
        )
    return spec


def conform(x: Any, spec: DataSpec, any_size: bool = False) -> Inputs:
    """`x` in the form of `spec`, or an error that says how it differs."""
    if isinstance(x, ImageFiles):
        if not spec.pixels:
            raise ScholarError(f"this scholar takes arrays of shape {spec.shape}, not image files")
        return x.at(spec.shape)
    values = _arranged(x, spec.shape)
    if spec.pixels and spec.shape[0] > 1 and np.ndim(x) == 3 and {len(values), values.shape[-1]} & {3, 4}:
        raise ScholarError(f"shape {np.shape(x)} may be one colour image or several grey ones; give all four axes")
    if spec.pixels and values.ndim == 4:
        pixels = _pixels(values, spec.shape[0])
        if any_size or pixels.shape[1:] == spec.shape:
            return pixels
    elif values.shape[1:] == spec.shape:
        return torch.tensor(np.ascontiguousarray(values, dtype=np.float32))
    raise ScholarError(f"this scholar takes rows of shape {spec.shape}, not an array of shape {np.shape(x)}")


def _arranged(x: Any, expected: tuple[int, ...] | None = None) -> np.ndarray:
    values = x.detach().cpu().numpy() if isinstance(x, Tensor) else np.asarray(x)
    if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= 4 or not values.size:
        raise ScholarError(f"inputs must be numbers, one image or vector per row, not {values.dtype} {values.shape}")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise ScholarError(f"row {row} of the inputs holds NaN or infinity")
    if values.ndim == 3:
        return values[:, None]
    if values.ndim == 4 and values.shape[1:] != expected:
        first, last = values.shape[1], values.shape[3]
        if last in CHANNELS and (first not in CHANNELS or last < first):
            return values.transpose(0, 3, 1, 2)
    return values


def _white(values: np.ndarray) -> int | None:
    """The value of a white pixel, or None if these are not plain pixels."""
    low, high = values.min(), values.max()
    if low < 0 or values.shape[1] not in CHANNELS:
        return None
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return 65535 if high > 255 else None  # otherwise it may be dark, or bytes in a wider type
    if values.dtype.kind in "bf" and high <= 1:
        return 1
    # Small fractional values above 1 are measurements, or pixels that were scaled some other way.
    return 255 if high <= 255 and (values.dtype.kind != "f" or high >= 32 or (values == values.round()).all()) else None


def _pixels(values: np.ndarray, channels: int) -> Tensor:
    """Bytes, if that loses nothing, and otherwise floats in [0, 1]."""
    white = _white(values)
    if white is None:
        raise ScholarError(
            f"expected pixels as bytes or floats in 0..1, not {values.dtype} from {values.min()} to {values.max()}"
        )
    if values.dtype == np.uint8 and values.shape[1] == channels:
        return torch.from_numpy(np.require(values, requirements=["C", "W"]))
    x = torch.tensor(np.ascontiguousarray(values, dtype=np.float32)) * (255 / white)
    if x.shape[1] == 4 and channels != 4:
        x = torch.lerp(torch.tensor(255.0), x[:, :3], x[:, 3:] / 255)
    if x.shape[1] == 3 and channels == 1:
        x = torch.einsum("nchw,c->nhw", x, torch.tensor([0.299, 0.587, 0.114]))[:, None]
    x = x.expand(-1, 3, -1, -1) if x.shape[1] == 1 and channels == 3 else x
    return x.round().to(torch.uint8).contiguous() if (x - x.round()).abs().max() < 1e-3 else x.div(255).contiguous()
