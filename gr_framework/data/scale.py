"""The scale of a scholar's inputs: recorded once, and compared with every later input.

Both work on extents: an (n, 2) array of each row's least and greatest value.
"""

import math

import numpy as np

from gr_framework.console import warn
from gr_framework.errors import ScholarError

Range = tuple[float, float]

BYTES: Range = (0, 255)  # also stands for floats in 0..1, which are the same pictures
SIXTEEN_BITS: Range = (0, 65535)
MANY = 8  # rows; fewer may all be dark or small by chance
IMAGE_GAP, VECTOR_GAP = 8, 30  # how many times larger than the rest a wild row is


def extents_of(values: np.ndarray) -> np.ndarray:
    axes = tuple(range(1, values.ndim))
    return np.stack([values.min(axes), values.max(axes)], 1).astype(np.float64)


def range_of(extents: np.ndarray) -> Range:
    return float(extents.min()), float(extents.max())


def wild_rows(extents: np.ndarray, gap: float) -> np.ndarray:
    """Marks up to a tenth of the rows, if they are `gap` times the size of all the others."""
    sizes = np.abs(extents).max(1)
    ordered = np.sort(sizes[sizes > 0])
    top = ordered[-max(1, len(ordered) // 10) - 1 :]
    jumps = np.flatnonzero(top[1:] / gap > top[:-1])
    return sizes > top[jumps[0]] if len(jumps) and len(ordered) >= 5 else np.zeros(len(sizes), bool)


def rounded(low: float, high: float) -> Range:
    """A round range that holds this one, so that no row's own value is stored."""
    digits = -math.floor(math.log10(high - low or abs(high) or 1))
    step = 10.0**-digits / 2
    return round(math.floor(low / step) * step, digits + 1), round(math.ceil(high / step) * step, digits + 1)


def usual_sizes(extents: np.ndarray) -> Range:
    """Powers of two between which most rows' largest magnitudes lie."""
    sizes = np.abs(extents).max(1)
    small, large = np.quantile(sizes[sizes > 0] if sizes.any() else [1], [0.05, 0.95], method="nearest")
    return 2.0 ** math.floor(math.log2(small)), 2.0 ** math.ceil(math.log2(large))


def picture_scale(low: float, high: float, dtype: np.dtype) -> Range:
    """The values to show as black and white, for images whose values lie between `low` and `high`."""
    if low >= 0 and (high == 0 or 32 <= high <= 255 or (dtype.kind in "bf" and 1 / 8 <= high <= 1)):
        return BYTES
    if dtype.kind in "iu" and 0 <= low <= high / 2:
        return 0, 2 ** int(high).bit_length() - 1
    black, white = rounded(low, high)
    return (black, white) if black < white else (black - 1, white + 1)


def window(low: float, high: float, dtype: np.dtype, scale: Range | None) -> Range:
    """Black and white for these values, on a scholar of this scale. Ordinary pictures suit any bit depth."""
    if scale is None or (scale[0] == 0 and math.log2(scale[1] + 1) in range(8, 17)):
        if dtype == np.uint8:
            return BYTES
        if dtype.kind in "bf" and low >= -0.25 and high <= (1.25 if scale else 1):
            return 0, 1
    if scale in (None, BYTES) and dtype.kind in "iu" and dtype.itemsize > 1 and high >= (8192 if scale else 256):
        return SIXTEEN_BITS
    return scale or BYTES


def check_pictures(extents: np.ndarray, shown: Range, scale: Range) -> None:
    """Refuse a set of images that would come out white or black when `shown` is black and white."""
    black, white = shown
    levels = (extents - black) / (white - black)
    darkest, brightest = np.median(levels, 0)
    slack = 0.25 if scale == BYTES else 0.5
    peak, many = levels.max(), len(levels) >= MANY
    normalised = shown == BYTES and (darkest < -0.001 and peak < 1 / 8)
    black_out = 0 < peak < 1.5 / 255 or (many and shown != BYTES and white > 1 and peak < 1 / 32)
    if peak < 0 or darkest < -slack or brightest > 1 + slack or normalised or black_out or _shallower(extents, white):
        raise mismatch(range_of(extents), scale, "expected pixels like those learned: ")
    if many and 0 < peak < 1 / 14:
        warn(f"these images only reach {extents.max():g} on a scale of {black:g} to {white:g}; check their bit depth")


def check_values(extents: np.ndarray, scale: Range, sizes: Range, images: bool) -> None:
    """Refuse rows in other units. Those differ both in size and in spread, where a shifted domain differs in one."""
    low, high = range_of(extents[~wild_rows(extents, VECTOR_GAP)])
    magnitudes, many = np.abs(extents).max(1), len(extents) >= MANY
    largest, variety = max(map(abs, scale)) or 1, sizes[1] / sizes[0]
    spread = (high - low) / (scale[1] - scale[0] or 1)
    # The more the learned rows differed in size, the further new ones may, and a few rows further still.
    factor = max(10, 5 * variety) if many else 10 * variety**2 + 20
    grown = min(np.quantile(magnitudes, 0.05), spread * largest) > (2 if images and many else factor) * largest
    shrunk = spread > 0 and max(max(-low, high) / sizes[0], spread) < 1 / factor
    not_normalised = images and many and scale[0] < -scale[1] / 8 and 0 <= low < high <= 1
    if grown or shrunk or not_normalised or (images and _shallower(extents, scale[1])):
        raise mismatch((low, high), scale)
    beyond = np.maximum(scale[0] - extents[:, 0], extents[:, 1] - scale[1])
    if len(rows := np.flatnonzero(beyond > min(500 * variety * largest, 1e7 * (scale[1] - scale[0] or largest)))):
        raise wild_row(rows[0], extents, scale)


def _shallower(extents: np.ndarray, white: float) -> bool:
    """Whether many images stop at the top of a lesser bit depth, as images that are only dark do not."""
    top = extents.max()
    return bool(len(extents) >= MANY and 255 <= top < white / 2 and math.log2(top + 1).is_integer())


def mismatch(found: Range, scale: Range, lead: str = "") -> ScholarError:
    return ScholarError(
        f"{lead}these values run from {_text(found)}, but the first task's ran from {_text(scale)}; "
        "scale them the same way"
    )


def wild_row(row: int, extents: np.ndarray, scale: Range, name: str = "the inputs") -> ScholarError:
    return ScholarError(
        f"row {row} of {name} holds {max(extents[row], key=abs):g}, far outside the usual "
        f"{_text(scale)}; correct or remove it"
    )


def _text(values: Range) -> str:
    return " to ".join(f"{value:.0f}" if 1e3 < abs(value) < 1e12 else f"{value:.4g}" for value in values)
