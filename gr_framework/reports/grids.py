"""Grids of small images."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

SHOWN = 8  # samples of each class in a run's pictures
TILE = 56  # tiles are enlarged to about this many pixels


def read_tiles(grid: Path, columns: int) -> np.ndarray:
    """A saved grid of samples, as (columns, SHOWN, height, width, 3) bytes."""
    with Image.open(grid, formats=["PNG"]) as sheet:
        pixels = np.asarray(sheet.convert("RGB"))
    return pixels.reshape(SHOWN, sheet.height // SHOWN, columns, sheet.width // columns, 3).transpose(2, 0, 1, 3, 4)


def grid_png(images: Tensor) -> bytes:
    """A PNG of (rows, columns, channels, height, width) values in [0, 1]."""
    framed = F.pad(images[:, :, :3].clamp(0, 1), (0, 1, 0, 1), value=0.5)
    sheet = framed.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1).squeeze(2)
    picture = Image.fromarray((sheet * 255).round().to(torch.uint8).numpy())
    zoom = max(1, TILE // max(images.shape[3:]))
    return png(picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST))


def png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
