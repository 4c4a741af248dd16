"""One image file, as a viewer shows it."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from gr_framework.data.scale import BYTES, SIXTEEN_BITS, Range, mismatch, window
from gr_framework.errors import ScholarError

MAX_PIXELS = 80_000_000

# Listed, because some of the other formats that Pillow knows start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
_ORIENTATION, _SUBFILE_TYPE = 0x0112, 254
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class File(Protocol):
    """A path, a member of a zip, or an image in memory."""

    def read_bytes(self) -> bytes: ...


class Held:
    """A file's bytes, or a PIL image, in memory."""

    def __init__(self, content: bytes | Image.Image, row: int) -> None:
        self.content, self.row = content, row

    def __str__(self) -> str:
        return f"image {self.row}"

    def read_bytes(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content.tobytes()


def read_size(file: File) -> tuple[int, int]:
    """The upright height and width."""
    with _opened(file) as image:
        turned = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)  # Pillow turns a TIFF
        return image.size if turned else image.size[::-1]


def is_deep(file: File) -> bool:
    """Whether it has more than 8 bits a channel."""
    with _opened(file) as image:
        return _is_deep(image)


def read_values(file: File, side: int | None = None) -> np.ndarray:
    """(height, width, channels), in the file's own numbers. A JPEG may be reduced to about `side`."""
    with _opened(file) as image:
        image.draft(None, (side, side) if side else None)
        return _deep_values(file, image) if _is_deep(image) else np.asarray(_on_white(_upright(image)).convert("RGB"))


def read_image(file: File, shape: tuple[int, ...], scale: Range | None = None) -> np.ndarray:
    """Bytes, on white, resized whole to (channels, height, width). `scale` is the scholar's black and white."""
    channels, height, width = shape
    with _opened(file) as opened:
        opened.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes far faster at a reduced size
        if _is_deep(opened) and (scale or len(opened.getbands()) == 1):
            image = _shown(_deep_values(file, opened), scale)
        else:
            image = _upright(opened) if channels == 4 else _on_white(_upright(opened))
            if scale and window(0, 255, np.dtype(np.uint8), scale) != BYTES:
                image = _shown(np.asarray(image.convert("RGB")), scale)
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    return pixels.reshape(height, width, channels).transpose(2, 0, 1)


def _shown(values: np.ndarray, scale: Range | None) -> Image.Image:
    low, high = float(values.min()), float(values.max())
    black, white = window(low, high, values.dtype, scale) if scale or values.dtype.kind == "f" else SIXTEEN_BITS
    levels = (values.astype(np.float64) - black) / (white - black)
    if scale and (np.abs(levels - 0.5) > (0.75 if scale == BYTES else 2.5)).mean() > 0.02:  # hot pixels are clipped
        raise mismatch((low, high), scale)
    pixels = (levels * 255).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _is_deep(image: Any) -> bool:
    tiles = getattr(image, "tile", None)
    return image.mode[0] in "IF" or bool(tiles and _raw_mode(tiles[0]).startswith("RGB;16"))


def _raw_mode(tile: Any) -> str:
    mode = tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args
    return mode if isinstance(mode, str) and mode != "RGB;16" else ""


def _deep_values(file: File, image: Image.Image) -> np.ndarray:
    values = np.atleast_3d(np.asarray(_upright(image)))
    if image.mode == "RGB":  # Pillow keeps the high byte of 16-bit colour; the other byte order gives the low one
        with _opened(file) as again:
            again.tile = [_other_byte(tile) for tile in again.tile]
            return values.astype(np.uint16) << 8 | np.asarray(_upright(again))
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    return values


def _other_byte(tile: Any) -> Any:
    order = _raw_mode(tile)[-1].replace("N", sys.byteorder[0].upper())
    mode = "RGB;16L" if order == "B" else "RGB;16B"
    return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's own `exif_transpose` also rewrites the EXIF, and fails on odd entries."""
    image.load()
    turn = _UPRIGHT.get(image.getexif().get(_ORIENTATION, 1))
    return image if turn is None else image.transpose(turn)


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    _register_heif()
    try:
        if isinstance(file, Held) and isinstance(file.content, Image.Image):
            yield file.content
            return
        stream = file.open("rb") if isinstance(file, Path) else io.BytesIO(file.read_bytes())
        with stream, Image.open(stream, formats=_FORMATS) as image:
            _check_size(image)
            yield image
    except Image.UnidentifiedImageError:
        raise ScholarError(f"cannot read {file}: it is empty, damaged or not one of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, Image.DecompressionBombError) as error:
        raise ScholarError(f"cannot read {file}: {str(error).removeprefix(f'cannot read {file}: ')}") from error


def _check_size(image: Any) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} exceeds the limit of {MAX_PIXELS:,} pixels")
    if image.format == "TIFF" and image.is_animated:
        image.seek(1)
        if not image.tag_v2.get(_SUBFILE_TYPE, 0) & 1:  # the bit that marks a thumbnail
            raise ValueError(f"it has {image.n_frames} pages; save each page as a file of its own")
        image.seek(0)
