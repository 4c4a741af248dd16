"""Grids of small images."""

import io
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

SHOWN = 8  # samples of each class in a run's pictures
TILE = 56  # tiles are enlarged to about this many pixels


def column_strip(grid: Path, column: int, columns: int, rows: int, count: int) -> bytes:
    """A PNG of the first `count` tiles in one column of a saved grid, side by side."""
    with Image.open(grid, formats=["PNG"]) as sheet:
        width, height = sheet.width // columns, sheet.height // rows
        strip = Image.new(sheet.mode, (count * width, height))
        for row in range(count):
            strip.paste(
                sheet.crop((column * width, row * height, (column + 1) * width, (row + 1) * height)), (row * width, 0)
            )
    return _png(strip)


def grid_png(images: Tensor) -> bytes:
    """A PNG of (rows, columns, channels, height, width) values in [0, 1]."""
    framed = F.pad(images[:, :, :3].clamp(0, 1), (0, 1, 0, 1), value=0.5)
    sheet = framed.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1).squeeze(2)
    picture = Image.fromarray((sheet * 255).round().to(torch.uint8).numpy())
    zoom = max(1, TILE // max(images.shape[3:]))
    return _png(picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST))


def _png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
