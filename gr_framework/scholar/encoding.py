"""Passing inputs through a frozen encoder, a block at a time, so that a long job can be cached and resumed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from gr_framework.components.encoder import Encoder
from gr_framework.data.cache import cached, content_key
from gr_framework.data.inputs import DataSpec, Inputs, as_float, in_batches

BLOCK = 2048
BATCH = 16  # a larger one's activations spill out of a CPU's cache
GPU_BATCH = 256


@torch.no_grad()
def encode(encoder: Encoder, inputs: Inputs, output: DataSpec, device: torch.device, cache: bool) -> Tensor:
    if encoder.invertible and output.pixels:  # pixels stay as bytes until a batch needs them
        return inputs if isinstance(inputs, Tensor) else torch.cat(list(in_batches(inputs, GPU_BATCH)))
    cache = cache and not encoder.invertible

    def compute(block: Inputs) -> Tensor:
        batches = in_batches(block, GPU_BATCH if device.type == "cuda" else BATCH)
        batches = batches if isinstance(block, Tensor) else _one_ahead(batches)
        return torch.cat([encoder(as_float(batch.to(device))) for batch in batches]).float().cpu()

    identity = cache and content_key([type(encoder).__name__, encoder.config, *encoder.state_dict().values()])
    encoded = torch.empty(len(inputs), *output.shape)
    with tqdm(desc="encoding", total=len(inputs), leave=False, disable=None, delay=2) as bar:
        for start in range(0, len(inputs), BLOCK):
            rows = np.arange(start, min(start + BLOCK, len(inputs)))
            block = inputs[rows]
            if cache:
                content = [block] if isinstance(block, Tensor) else [block.shape, block.scale, *block.keys()]
                encoded[rows] = cached(content_key([identity, content_key(content)]), partial(compute, block))
            else:
                encoded[rows] = compute(block)
            bar.update(len(rows))
    return encoded


def _one_ahead(batches: Iterator[Tensor]) -> Iterator[Tensor]:
    """Decode the next batch of files while this one is encoded."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, batches, None)
        while (batch := pending.result()) is not None:
            pending = pool.submit(next, batches, None)
            yield batch
