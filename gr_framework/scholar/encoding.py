"""Fitting an encoder, and passing inputs through it a block at a time, so that a long job can be resumed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from gr_framework.components.encoder import Encoder
from gr_framework.components.joined import members_of
from gr_framework.components.privacy import Privacy
from gr_framework.data.cache import cached, content_key
from gr_framework.data.inputs import DataSpec, Inputs, as_float, conform, describe, in_batches, typical_shape
from gr_framework.data.labels import index_labels
from gr_framework.data.public import public_rows, public_shape, public_spec
from gr_framework.devices import copy_from_first_rank
from gr_framework.randomness import seeded
from gr_framework.training.monitor import Monitor

BLOCK = 2048
BATCH = 16  # a larger one's activations spill out of a CPU's cache
GPU_BATCH = 256


def input_spec(x: Any, encoder: Encoder, large_images: bool, privacy: Privacy | None) -> DataSpec:
    """The kind of inputs that a scholar takes, from its first task. Of private rows, only the format is read."""
    shape = encoder.image_shape((public_shape if privacy else typical_shape)(x)) if encoder.resizes else None
    return public_spec(x, privacy.bounds, shape) if privacy else describe(x, shape, large_images)


def build_encoder(encoder: Encoder, spec: DataSpec, seed: int, condensed: bool) -> DataSpec:
    with seeded(seed, "build encoder"):
        output = encoder.build(spec)
    row = torch.zeros(1, *output.shape)
    return replace(output, shape=tuple(encoder.condense(row).shape[1:])) if condensed else output


def fit_encoder(encoder: Encoder, spec: DataSpec, task: tuple[Any, Any] | None, seed: int, monitor: Monitor) -> None:
    """`task` is the first task's inputs and labels, or None if they are private."""
    inputs = conform(task[0], spec, any_size=encoder.resizes) if task else public_rows(spec)
    classes = index_labels(task[1], len(inputs))[1] if task else torch.zeros(len(inputs), dtype=torch.long)
    with seeded(seed, "encoder"):
        encoder.learn(inputs, classes, seed, monitor)
    copy_from_first_rank(encoder.state_dict().values())


@torch.no_grad()
def encode(
    encoder: Encoder, inputs: Inputs, output: DataSpec, device: torch.device, cache: bool, condensed: bool
) -> Tensor:
    if encoder.invertible and output.pixels:  # pixels stay as bytes until a batch needs them
        return inputs if isinstance(inputs, Tensor) else torch.cat(list(in_batches(inputs, GPU_BATCH)))
    cache = cache and not encoder.invertible

    def compute(block: Inputs) -> Tensor:
        batches = in_batches(block, GPU_BATCH if device.type == "cuda" else BATCH)
        batches = batches if isinstance(block, Tensor) else _one_ahead(batches)
        return torch.cat([encoder(as_float(batch.to(device))) for batch in batches]).float().cpu()

    options = [piece for member in members_of(encoder) for piece in (type(member).__name__, member.config)]
    identity = cache and content_key([*options, *encoder.state_dict().values()])
    encoded = torch.empty(len(inputs), *output.shape)
    with tqdm(desc="encoding", total=len(inputs), leave=False, disable=None, delay=2) as bar:
        for start in range(0, len(inputs), BLOCK):
            rows = np.arange(start, min(start + BLOCK, len(inputs)))
            block = inputs[rows]
            if cache:
                content = [block] if isinstance(block, Tensor) else [block.shape, block.scale, *block.keys()]
                features = cached(content_key([identity, content_key(content)]), partial(compute, block))
            else:
                features = compute(block)
            encoded[rows] = encoder.condense(features) if condensed else features
            bar.update(len(rows))
    return encoded


def _one_ahead(batches: Iterator[Tensor]) -> Iterator[Tensor]:
    """Decode the next batch of files while this one is encoded."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, batches, None)
        while (batch := pending.result()) is not None:
            pending = pool.submit(next, batches, None)
            yield batch
