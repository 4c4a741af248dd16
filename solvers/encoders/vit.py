"""Features from inside a vision transformer. Early blocks keep the colour and texture that later ones discard."""

from typing import Any

import torch
from torch import Tensor

FOCUS = 0.2  # the deviation of the window that patches are averaged under, as a share of the image's side


def is_plain_vit(network: Any) -> bool:
    from timm.layers import PatchEmbed
    from timm.models.vision_transformer import Block, VisionTransformer

    return (
        type(network) is VisionTransformer
        and type(network.patch_embed) is PatchEmbed
        and all(type(block) is Block for block in network.blocks)
    )


def central_window(rows: int, columns: int) -> Tensor:
    """A weight for each patch. They sum to one and favour the middle, where people put their subject."""
    down, across = ((torch.arange(length) + 0.5) / length - 0.5 for length in (rows, columns))
    return (-(down[:, None] ** 2 + across**2) / (2 * FOCUS**2)).flatten().softmax(0)


def block_features(network: Any, x: Tensor, blocks: int) -> tuple[Tensor, list[Tensor]]:
    """The tokens that the network's head reads, and the mean patch of some evenly spaced blocks before the last."""
    *earlier, last = network.blocks
    chosen = range(len(earlier) - 1, -1, -max(1, len(network.blocks) // blocks))[:blocks]
    window, prefix, means = central_window(*network.patch_embed.grid_size).to(x), network.num_prefix_tokens, []
    for block in network.blocks:  # in bfloat16 on a CPU, plain products are twice as fast as torch's fused attention
        block.attn.fused_attn = not (x.is_cpu and torch.is_autocast_enabled("cpu"))
    tokens = network.norm_pre(network._pos_embed(network.patch_embed(x)))
    for index, block in enumerate(earlier):
        tokens = block(tokens)
        if index in chosen:
            means.append((network.norm(tokens[:, prefix:]).float() * window[:, None]).sum(1))
    tokens = tokens + last.ls1(last.attn(last.norm1(tokens)))
    if network.global_pool == "token":  # the head reads no patch, so they need not be finished
        tokens = tokens[:, :prefix]
    return network.norm(tokens + last.ls2(last.mlp(last.norm2(tokens)))), means
