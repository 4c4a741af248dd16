"""Passing inputs through a frozen encoder, a block at a time, so that a long job can be cached and resumed."""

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
    def compute(block: Inputs) -> Tensor:
        batches = in_batches(block, GPU_BATCH if device.type == "cuda" else BATCH)
        return torch.cat([encoder(as_float(batch.to(device))) for batch in batches]).float().cpu()

    identity = cache and content_key([type(encoder).__name__, encoder.config, *encoder.state_dict().values()])
    encoded = torch.empty(len(inputs), *output.shape)
    with tqdm(desc="encoding", total=len(inputs), leave=False, disable=None, delay=2) as bar:
        for start in range(0, len(inputs), BLOCK):
            rows = np.arange(start, min(start + BLOCK, len(inputs)))
            block = inputs[rows]
            if cache:
                content = [block] if isinstance(block, Tensor) else (path.read_bytes() for path in block.paths)
                encoded[rows] = cached(content_key([identity, content_key(content)]), partial(compute, block))
            else:
                encoded[rows] = compute(block)
            bar.update(len(rows))
    return encoded
