"""Denoisers for diffusion: (noisy rows, timesteps, conditions) -> a prediction for each row."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gr_framework import DataSpec, GrowingEmbedding, ScholarError


class Context(nn.Module):
    """A vector for each condition, and one for "no condition", which guidance needs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conditions = GrowingEmbedding(width)
        self.blank = nn.Parameter(torch.zeros(width))

    def forward(self, conditions: Tensor) -> Tensor:
        """A negative condition means none."""
        return self.conditions(conditions.clamp(min=0)).where(conditions[:, None] >= 0, self.blank)


class LightDenoiser(nn.Module):
    """A residual MLP, which suits a CPU and feature vectors."""

    frequencies: Tensor

    def __init__(self, spec: DataSpec, width: int, depth: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(-3, -1, 16), persistent=False)
        self.context, self.time = Context(64), nn.Linear(32, 64)
        self.first, self.last = nn.Linear(spec.size, width), nn.Linear(width, spec.size)
        self.modulation = nn.Linear(64, 2 * depth * width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)) for _ in range(depth)
        )

    def forward(self, x: Tensor, timesteps: Tensor, conditions: Tensor) -> Tensor:
        angles = timesteps[:, None] * self.frequencies
        context = F.silu(self.time(torch.cat([angles.sin(), angles.cos()], 1)) + self.context(conditions))
        modulations = self.modulation(context).chunk(2 * len(self.blocks), dim=1)
        h = self.first(x.flatten(1))
        for block, scale, shift in zip(self.blocks, modulations[::2], modulations[1::2], strict=True):
            h = h + block(torch.addcmul(shift, F.layer_norm(h, h.shape[1:]), 1 + scale))
        return self.last(F.layer_norm(h, h.shape[1:])).view_as(x)


class UNetDenoiser(nn.Module):
    """diffusers' UNet2DModel on patches of pixels, padded so that any image size fits."""

    def __init__(self, spec: DataSpec, channels: tuple[int, ...], depth: int, patch: int) -> None:
        from diffusers.models.unets.unet_2d import UNet2DModel

        super().__init__()
        if len(spec.shape) != 3:
            raise ScholarError("a UNet needs images, not vectors; set diffusion.denoiser=light")
        self.patch, self.multiple = patch, patch * 2 ** (len(channels) - 1)
        self.context = Context(4 * channels[0])
        self.unet = UNet2DModel(
            in_channels=spec.shape[0] * patch**2,
            out_channels=spec.shape[0] * patch**2,
            block_out_channels=channels,
            layers_per_block=depth,
            down_block_types=("DownBlock2D",) * len(channels),
            up_block_types=("UpBlock2D",) * len(channels),
            norm_num_groups=math.gcd(8, *channels),
            add_attention=False,
            class_embed_type="identity",
        )

    def forward(self, x: Tensor, timesteps: Tensor, conditions: Tensor) -> Tensor:
        height, width = x.shape[2:]
        patches = F.pixel_unshuffle(F.pad(x, (0, -width % self.multiple, 0, -height % self.multiple)), self.patch)
        output = self.unet(patches, timesteps, class_labels=self.context(conditions)).sample
        return F.pixel_shuffle(output, self.patch)[..., :height, :width]
