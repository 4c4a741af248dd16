"""Grids of small images."""

import io

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

TILE = 56  # tiles are enlarged to about this many pixels


def grid_png(images: Tensor) -> bytes:
    """A PNG of (rows, columns, channels, height, width) values in [0, 1]."""
    framed = F.pad(images[:, :, :3].clamp(0, 1), (0, 1, 0, 1), value=0.5)
    sheet = framed.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)[:-1, :-1].squeeze(2)
    picture = Image.fromarray((sheet * 255).round().to(torch.uint8).numpy())
    zoom, file = max(1, TILE // max(images.shape[3:])), io.BytesIO()
    picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST).save(file, "PNG")
    return file.getvalue()
