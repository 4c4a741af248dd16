"""Taking in private rows: no row may decide how another is read, and none may count twice."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gr_framework.console import warn
from gr_framework.data import scale
from gr_framework.data.decoding import is_deep, read_size
from gr_framework.data.images import LARGE_SIDE, ImageFiles
from gr_framework.data.inputs import CHANNELS, DataSpec, arranged
from gr_framework.data.pixels import checked_window
from gr_framework.errors import ScholarError

Bounds = tuple[float, ...]

SHORT_ROW = 32  # values; equal rows of a narrower table are separate records, and not copies
UNIT = (0, 1)
PRIVATE = ContextVar("private", default=False)


@contextmanager
def privately(wanted: bool = True) -> Iterator[None]:
    """Rows that are read in this block are not screened, and share no stream of random numbers."""
    token = PRIVATE.set(wanted)
    try:
        yield
    finally:
        PRIVATE.reset(token)


def public_shape(x: Any) -> tuple[int, ...]:
    """An array's rows share one shape. Files need not, and their typical size would be a statistic of them."""
    return (3, LARGE_SIDE, LARGE_SIDE) if isinstance(x, ImageFiles) else arranged(x).shape[1:]


def public_spec(x: Any, bounds: Bounds, image_shape: tuple[int, ...] | None) -> DataSpec:
    """Like `describe`, from the rows' format and the stated bounds alone."""
    shape = public_shape(x)
    if isinstance(x, ImageFiles) and not image_shape:
        if len(set(map(read_size, x.paths))) > 1:
            raise ScholarError("a private run can't choose one size for images of several; resize them, or use timm")
        return DataSpec((3, *x.pixel_shape()[1:]), pixels=True, scale=scale.BYTES)
    if len(shape) == 3 and shape[0] in CHANNELS:
        shown = scale.BYTES if bounds in ((), UNIT) else (bounds[0], bounds[1])
        return DataSpec(image_shape or shape, pixels=True, scale=shown)
    if not bounds:
        raise ScholarError("a private run can't take the scale of its values from them; state it, as in --bounds=-1,1")
    return DataSpec(shape, pixels=False, scale=(bounds[0], bounds[1]))


def public_rows(spec: DataSpec) -> Tensor:
    """What an encoder is fitted to in place of the private rows: one row at each bound."""
    ends = spec.scale if spec.scale and not spec.pixels else UNIT
    return torch.stack([torch.full(spec.shape, float(end)) for end in ends])


def require_stated_scale(x: Any, spec: DataSpec, bounds: Bounds) -> None:
    """Refuse images whose black and white `conform` would choose by looking at them."""
    if isinstance(x, ImageFiles):
        if spec.scale != scale.BYTES or any(map(is_deep, x.paths)):
            raise ScholarError("a private run takes image files of 8 bits; give others as an array, with --bounds")
    elif spec.pixels and ((values := arranged(x)).dtype != np.uint8 or spec.scale != scale.BYTES):
        extents, stated = scale.extents_of(values), bounds or (UNIT if values.dtype.kind in "bf" else scale.BYTES)
        low, high = scale.range_of(extents)
        if low < stated[0] or high > stated[1] or checked_window(extents, values.dtype, spec.scale) != stated:
            raise ScholarError(
                f"these pixels do not run from {stated[0]:g} to {stated[1]:g}, and a private run can't take its "
                "scale from them; state it, as in --bounds=0,255"
            )


def single_copies(keys: np.ndarray, groups: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Marks the rows to learn: one of a row's copies, or none if they are in different `groups`.

    A row that counted twice would have a weaker guarantee, and so would one that could displace another.
    """
    if len(shape) == 1 and shape[0] < SHORT_ROW:
        return np.ones(len(keys), bool)
    _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
    disputed = np.isin(kind, kind[groups != groups[first][kind]])
    if disputed.any():
        warn(f"{disputed.sum():,} rows are copies of each other in different classes or tasks, and are left out")
    return (first[kind] == np.arange(len(keys))) & ~disputed
