"""Image files, decoded a batch at a time so that memory stays bounded."""

import hashlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from gr_framework.data.decoding import File, read_image, read_size, read_values
from gr_framework.data.scale import Range

SMALL_SIDE = 64  # images up to this size are learned as they are
REDUCED_SIDE = 32  # and larger ones, when there is no encoder, at this size
LARGE_SIDE = 224  # or, for a network that is made for large images, at up to this size
SURVEYED = 200

Fact = TypeVar("Fact")


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[File]
    shape: tuple[int, ...] = ()
    scale: Range | None = None
    # Shared with every subset, so that no file is read twice for the same fact.
    facts: dict[tuple[object, File], Any] = field(default_factory=dict, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Self:
        return replace(self, paths=[self.paths[position] for position in index.tolist()])

    def at(self, shape: tuple[int, ...], scale: Range | None = None) -> Self:
        return replace(self, shape=shape, scale=scale)

    def batches(self, size: int) -> Iterator[Tensor]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(self), size):
                files = self.paths[start : start + size]
                images = pool.map(lambda file: read_image(file, self.shape, self.scale), files)
                yield torch.from_numpy(np.stack(list(images)))

    def keys(self) -> list[bytes]:
        return [self._fact(_file_key, file) for file in self.paths]

    @property
    def typical_shape(self) -> tuple[int, int, int]:
        """The median size of an even sample of the files, with one channel if all look grey."""
        heights, widths = zip(*(self._fact(read_size, file) for file in self._sample), strict=True)
        return 3 if self.has_colour() else 1, statistics.median_low(heights), statistics.median_low(widths)

    def pixel_shape(self, large: bool = False) -> tuple[int, int, int]:
        """The shape at which these files are learned without an encoder."""
        channels, height, width = self.typical_shape
        kept_up_to, reduced = (LARGE_SIDE, LARGE_SIDE) if large else (SMALL_SIDE, REDUCED_SIDE)
        return (channels, height, width) if max(height, width) <= kept_up_to else (channels, reduced, reduced)

    def has_colour(self) -> bool:
        return any(self._fact(_look, file)[3] for file in self._sample)

    def extents(self) -> tuple[np.ndarray, np.dtype]:
        """The least and greatest values of sampled files of the usual depth, and their type."""
        probes = (self._fact(_look, file) for file in self._sample[:: 1 + len(self._sample) // 3])
        ordinary = all(dtype == np.uint8 and high >= 64 for _, high, dtype, _ in probes)  # then one is enough
        looks = [self._fact(_look, file) for file in self._sample[: 1 if ordinary else None]]
        usual = statistics.mode(look[2] for look in looks)
        return np.array([look[:2] for look in looks if look[2] == usual]), usual

    @property
    def _sample(self) -> Sequence[File]:
        return self.paths[:: max(1, len(self) // SURVEYED)]

    def _fact(self, find: Callable[[File], Fact], file: File) -> Fact:
        if (find, file) not in self.facts:
            self.facts[find, file] = find(file)
        return self.facts[find, file]


def content_hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]


def _file_key(file: File) -> bytes:
    return content_hash(file.read_bytes())


def _look(file: File) -> tuple[float, float, np.dtype, bool]:
    """The least and greatest value, their type, and whether there is colour beyond compression noise."""
    values = read_values(file, side=128)
    low, high = float(values.min()), float(values.max())
    step = 1 + max(values.shape) // 128
    tinted = np.ptp(values[::step, ::step], axis=2) > high / 50
    return low, high, values.dtype, bool(tinted.mean() > 0.002)
