"""The user's inputs, in one form: channels-first images or flat vectors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gr_framework.data import scale
from gr_framework.data.decoding import read_values
from gr_framework.data.images import ImageFiles, content_hash
from gr_framework.data.pixels import as_pixels, checked_window, warn_of_grey
from gr_framework.data.scale import Range
from gr_framework.errors import ScholarError

MAX_VALUES = 3 * 128 * 128  # per row, without an encoder: beyond it the built-in networks outgrow memory
MAX_LARGE_VALUES = 3 * 1024 * 1024  # for a network that is made for large images
CHANNELS = (1, 3, 4)
LARGEST = 1e30  # float32 must have room left for sums


@dataclass(frozen=True)
class DataSpec:
    shape: tuple[int, ...]  # (channels, height, width) or (features,)
    pixels: bool  # images with values in [0, 1]; otherwise values have no bounds
    scale: Range | None = None  # the first task's range, rounded; for pixels, black and white
    sizes: Range | None = None  # how large its rows usually were, if they are not pixels
    precise: bool = False  # whether rows reach the encoder as float64, as timestamps must
    standardised: bool = False  # whether each value was shifted and scaled to suit the first task
    columns: tuple[str, ...] = ()  # their names, if the first task was a data frame

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def piece(self, most: int) -> int:
        """How many rows to work on at once: `most` of up to 3x32x32 values, and fewer of larger ones."""
        return max(1, min(most, most * 3 * 32 * 32 // self.size))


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


def typical_shape(x: Any) -> tuple[int, ...]:
    """The shape of a usual row: (channels, height, width) or (features,)."""
    return x.typical_shape if isinstance(x, ImageFiles) else arranged(x).shape[1:]


def row_keys(x: Any) -> np.ndarray:
    """A hash of each row's content alone, whatever the order of its axes or the width of its numbers."""
    if isinstance(x, ImageFiles):
        return np.frombuffer(b"".join(x.keys()), "<u8")
    rows = (row if row.dtype == np.uint8 else row.astype(np.float64) for row in arranged(x))
    return np.frombuffer(b"".join(content_hash(row.tobytes()) for row in rows), "<u8")


def describe(x: Any, image_shape: tuple[int, ...] | None = None, large: bool = False) -> DataSpec:
    """The kind of data that `x` is.

    An encoder that takes any size gives its `image_shape`. With `large`, the solver is made for large images.
    """
    values = None if isinstance(x, ImageFiles) else arranged(x)
    extents, dtype = x.extents() if values is None else (scale.extents_of(values), values.dtype)
    images = values is None or (values.ndim == 4 and values.shape[1] in CHANNELS)
    if dtype.itemsize > 1:
        extents = extents[~scale.wild_rows(extents, scale.IMAGE_GAP if images else scale.VECTOR_GAP)]
    low, high = scale.range_of(extents)
    shown = scale.picture_scale(low, high, dtype)
    if values is not None and images and image_shape and low < 0:
        raise ScholarError(f"the encoder needs pixels, not values from {low:.3g} to {high:.3g}; leave out normalising")
    if values is None or (images and image_shape):
        return DataSpec(image_shape or x.pixel_shape(large), pixels=True, scale=shown)
    size, limit = values[0].size, MAX_LARGE_VALUES if large else MAX_VALUES
    if size > limit:
        raise ScholarError(f"rows of {size} values exceed the limit of {limit}; use --encoder timm for images")
    if images and (shown[0] == 0 and high >= 8192 if dtype == np.uint16 else shown == scale.BYTES):
        return DataSpec(values.shape[1:], pixels=True, scale=shown)
    spread = values.max(0).astype(np.float64) - values.min(0)
    offset = (np.abs(values[0]) > 1e4 * spread) & (spread > 0)
    precise = bool(offset.any()) and not np.can_cast(dtype, np.float32)
    return DataSpec(values.shape[1:], False, scale.rounded(low, high), scale.usual_sizes(extents), precise)


def conform(x: Any, spec: DataSpec, any_size: bool = False) -> Inputs:
    """`x` in the form of `spec`, or an error that says how it differs."""
    if isinstance(x, ImageFiles):
        return _conform_files(x, spec)
    values = arranged(x, spec.shape)
    if spec.pixels and spec.shape[0] > 1 and np.ndim(x) == 3 and {len(values), values.shape[-1]} & {3, 4}:
        raise ScholarError(f"shape {np.shape(x)} may be one colour image or several grey ones; give all four axes")
    if spec.pixels and values.ndim == 4 and values.shape[1] in CHANNELS:
        if any_size or values.shape[2:] == spec.shape[1:]:
            return as_pixels(values, spec.shape[0], spec.scale)
    elif values.shape[1:] == spec.shape:
        if spec.scale and spec.sizes:
            if values.ndim == 4 and values.dtype == np.uint8 and spec.scale[1] > 500:  # pictures, after deeper ones
                raise scale.mismatch((values.min(), values.max()), spec.scale)
            scale.check_values(scale.extents_of(values), spec.scale, spec.sizes, images=values.ndim == 4)
        return torch.from_numpy(np.array(values, np.float64 if spec.precise else np.float32, order="C"))
    raise ScholarError(f"this scholar takes rows of shape {spec.shape}, not an array of shape {np.shape(x)}")


def as_array(x: Any) -> np.ndarray:
    if isinstance(x, Tensor):
        x = x.detach().to_dense().cpu()
        return (x.float() if x.is_floating_point() and x.element_size() < 4 else x).numpy()
    try:
        return np.asarray(x.toarray() if hasattr(x, "toarray") else x)
    except ValueError:
        raise ScholarError("the rows differ in size; bring them to one size, or give images as files") from None


def arranged(x: Any, expected: tuple[int, ...] | None = None, name: str = "the inputs") -> np.ndarray:
    """Finite numbers, as (n, features) or (n, channels, height, width)."""
    values = as_array(x)
    if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= 4 or not values.size:
        found = f"{values.dtype} {values.shape}" + "; give a single row as x[None]" * (values.ndim == 1)
        raise ScholarError(f"{name} must be numbers, one image or vector per row, not {found}")
    if values.dtype.kind == "f" and not -LARGEST < float(values.min()) <= float(values.max()) < LARGEST:
        sizes = np.abs(scale.extents_of(values)).max(1)
        row = np.argmin(sizes < LARGEST)
        found = f"a number as large as {sizes[row]:.3g}" if np.isfinite(sizes[row]) else "NaN or infinity"
        raise ScholarError(f"row {row} of {name} holds {found}; correct or remove it")
    if values.ndim == 3:
        return values[:, None]
    if values.ndim == 4 and values.shape[1:] != expected:
        first, last = values.shape[1], values.shape[3]
        if last in CHANNELS and (first not in CHANNELS or last < first):
            return values.transpose(0, 3, 1, 2)
    return values


def _conform_files(x: ImageFiles, spec: DataSpec) -> Inputs:
    if len(spec.shape) != 3:
        raise ScholarError(f"this scholar takes arrays of shape {spec.shape}, not image files")
    if spec.shape[0] == 1 and x.has_colour():
        warn_of_grey()
    if not spec.pixels:
        rows = [read_values(file).transpose(2, 0, 1) for file in x.paths]
        return conform(as_array([row[: spec.shape[0]] for row in rows]), spec)
    if spec.scale and checked_window(*x.extents(), spec.scale) == scale.SIXTEEN_BITS:
        return x.at(spec.shape, scale.SIXTEEN_BITS)  # for the dark files among them too
    return x.at(spec.shape, spec.scale)
