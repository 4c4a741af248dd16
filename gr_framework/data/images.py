"""Image files, decoded a batch at a time so that memory stays bounded."""

import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from gr_framework.errors import ScholarError

MAX_PIXELS = 80_000_000
SMALL_SIDE = 64  # images up to this size are learned as they are
REDUCED_SIDE = 32  # and larger ones, when there is no encoder, at this size
SURVEYED = 200

# Listed, because some of the other formats that Pillow knows start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[Path]
    shape: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Self:
        return replace(self, paths=[self.paths[position] for position in index.tolist()])

    def at(self, shape: tuple[int, ...]) -> Self:
        return replace(self, shape=shape)

    def batches(self, size: int) -> Iterator[Tensor]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(self), size):
                images = pool.map(lambda path: read_image(path, self.shape), self.paths[start : start + size])
                yield torch.from_numpy(np.stack(list(images)))

    @cached_property
    def typical_shape(self) -> tuple[int, int, int]:
        """The median size of an even sample of the files, with one channel if all look grey."""
        sizes, grey = [], True
        for path in self.paths[:: max(1, len(self) // SURVEYED)]:
            with _opened(path) as image:
                turned = image.getexif().get(0x0112, 1) in (5, 6, 7, 8)
                sizes.append(image.size if turned else image.size[::-1])
            grey = grey and np.ptp(read_image(path, (3, 16, 16)), axis=0).max() <= 2
        height, width = map(statistics.median_low, zip(*sizes, strict=True))
        return 1 if grey else 3, height, width

    def pixel_shape(self) -> tuple[int, int, int]:
        """The shape at which these files are learned without an encoder."""
        channels, height, width = self.typical_shape
        return self.typical_shape if max(height, width) <= SMALL_SIDE else (channels, REDUCED_SIDE, REDUCED_SIDE)


def read_image(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The picture as a viewer shows it, on white, resized whole to (channels, height, width)."""
    channels, height, width = shape
    with _opened(path) as file:
        file.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes far faster at a reduced size
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I") or image.mode == "F":
            values = np.asarray(image)
            scale = 255 if image.mode == "F" and values.max() <= 1 else 1 if image.mode == "F" else 1 / 257
            image = Image.fromarray((values * scale).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data and channels != 4:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    return pixels.reshape(height, width, channels).transpose(2, 0, 1)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}x{image.height} exceeds the limit of {MAX_PIXELS:,} pixels")
            yield image
    except Image.UnidentifiedImageError:
        raise ScholarError(f"cannot read {path}: it is empty, damaged or not one of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ScholarError(f"cannot read {path}: {error}") from error
