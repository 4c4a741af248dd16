"""One random stream per purpose, so that changing one part of a run changes no other."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(*key: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest())


@contextmanager
def seeded(*key: object) -> Iterator[None]:
    """Inside the block, torch's random numbers depend on `key` alone; outside, on nothing here."""
    streams = [torch.default_generator]
    if torch.cuda.is_initialized():
        streams += torch.cuda.default_generators  # all, since the scholar's device need not be the current one
    states = [stream.get_state() for stream in streams]
    for stream in streams:
        stream.manual_seed(derive_seed(*key))
    try:
        yield
    finally:
        for stream, state in zip(streams, states, strict=True):
            stream.set_state(state)
