"""Collections of items: torch data sets and loaders, Hugging Face data sets, and lists."""

import random
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils import data

from gr_framework.console import some, warn
from gr_framework.data.decoding import Held
from gr_framework.data.images import ImageFiles
from gr_framework.data.inputs import as_array
from gr_framework.data.public import PRIVATE
from gr_framework.data.trees import Member
from gr_framework.errors import ScholarError
from gr_framework.randomness import seeded

MAX_BYTES = 8 * 2**30
INPUT_KEYS = ("image", "img", "images", "pixel_values", "x", "input", "inputs", "data", "features", "embedding", "path")
LABEL_KEYS = ("label", "labels", "y", "target", "targets", "class", "fine_label")


def read_items(source: Any) -> tuple[Any, list[Any] | None]:
    """Every item's input, read once and in order, and the labels if there are any."""
    rows, labels, held = [], [], 0
    with _repeatable():
        _reseed_if_private()
        for number, (x, label) in enumerate(_pairs(source)):
            _reseed_if_private()
            rows.append(row := _row(x, number))
            labels.append(label.item() if hasattr(label, "item") and np.prod(label.shape) == 1 else label)
            held += 200 + (len(row.read_bytes()) if isinstance(row, Held) else getattr(row, "nbytes", 0))
            if held > MAX_BYTES:
                raise ScholarError(f"the items pass the limit of {MAX_BYTES // 2**30} GiB; give images as files")
    x = stacked(rows)
    if _has_random_transforms(source):
        warn("the data set's transforms are random; each item is read once, so one draw of them is learned")
    return x, None if all(label is None for label in labels) else labels


def stacked(rows: Sequence[Any]) -> Any:
    if not rows:
        raise ScholarError("there are no rows or images in the data")
    if all(isinstance(row, Path | Member | Held) for row in rows):
        return ImageFiles(rows)
    shapes = [getattr(row, "shape", "of an image file") for row in rows]
    if odd := next((number for number, shape in enumerate(shapes) if shape != shapes[0]), None):
        raise ScholarError(
            f"the items have mixed sizes: item 0 has the shape {shapes[0]} and item {odd} {shapes[odd]}; "
            "resize them, or give PIL images or paths"
        )
    if all(isinstance(row, _Packed) for row in rows) and max(row.max() for row in rows) >= 32:
        return np.array(rows)  # plain pictures, which are learned as bytes anyway
    return np.array([row / np.float32(255) if isinstance(row, _Packed) else row for row in rows])


class _Packed(np.ndarray):
    """An image that came as floats in 0..1 and fits in bytes without loss."""


def _row(x: Any, number: int) -> Any:
    if isinstance(x, str | PathLike):
        return Path(x).expanduser()
    if isinstance(x, Image.Image):
        undecoded = getattr(x, "tile", None) and getattr(x, "filename", None) and not x.tell()
        return Path(str(getattr(x, "filename", ""))) if undecoded else Held(x.copy(), number)
    if isinstance(x, Mapping) and "bytes" in x:  # an image of Hugging Face's, not decoded
        return Held(x["bytes"], number) if x["bytes"] else Path(x["path"])
    row = np.array(as_array(x))
    if row.dtype.kind not in "biuf":
        raise ScholarError(f"item {number} holds a {type(x).__name__}, not an image, a path or numbers")
    if row.dtype == np.float32 and row.ndim >= 2 and row.size and row.min() >= 0 and row.max() <= 1:
        levels = (row * 255).round()
        if np.array_equal(levels / 255, row) and (row.ndim == 2 or {row.shape[0], row.shape[-1]} & {1, 3, 4}):
            return levels.astype(np.uint8).view(_Packed)
    return row


def _pairs(source: Any, positions: Iterable[int] | None = None) -> Iterator[tuple[Any, Any]]:
    """(input, label or None) for the items at `positions`, or for all."""
    if isinstance(source, data.DataLoader):
        yield from _loaded(source)
    elif type(source) is data.Subset:
        chosen = range(len(source)) if positions is None else positions
        yield from _pairs(source.dataset, (int(source.indices[position]) for position in chosen))
    elif _is_plain_image_folder(source):
        yield from (source.samples[position] for position in (range(len(source)) if positions is None else positions))
    else:
        features = getattr(source, "features", None)
        features = features if isinstance(features, Mapping) and hasattr(source, "cast_column") else {}
        plain = getattr(source, "format", {}).get("type") is None if features else False
        for name, feature in features.items():
            if plain and type(feature).__name__ == "Image":  # kept compressed until a batch needs it
                source = source.cast_column(name, type(feature)(decode=False))
        yield from (_pair(item, features) for item in _items(source, positions))


def _items(source: Any, positions: Iterable[int] | None) -> Iterable[Any]:
    streamed = isinstance(source, data.IterableDataset) or not hasattr(source, "__len__")
    if positions is None and (streamed or hasattr(source, "__iter__")):
        return source
    return (source[position] for position in (range(len(source)) if positions is None else positions))


def _loaded(loader: data.DataLoader[Any]) -> Iterator[tuple[Any, Any]]:
    """The rows that a loader draws from, each once and in the data set's order."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = sampler.sampler if type(sampler) is data.BatchSampler else sampler
    whole = data.SequentialSampler | data.RandomSampler | data.WeightedRandomSampler | data.DistributedSampler
    positions = None
    if not isinstance(sampler, whole) and not isinstance(loader.dataset, data.IterableDataset):
        positions = np.unique(np.concatenate([np.ravel(drawn) for drawn in sampler])).tolist()
    if loader.collate_fn in (data.default_collate, data.default_convert) or loader.batch_sampler is None:
        yield from _pairs(loader.dataset, positions)
        return
    for item in _items(loader.dataset, positions):  # a collate function of the user's may prepare the rows
        x, labels = _pair(loader.collate_fn([item]), {})
        yield x[0], None if labels is None else labels[0]


def _pair(item: Any, features: Mapping[str, Any]) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        keys = {str(key).casefold(): key for key in item}
        x_key, y_key = (
            next((keys[name] for name in names if name in keys), None) or _only_column(features, kind)
            for names, kind in ((INPUT_KEYS, "Image"), (LABEL_KEYS, "ClassLabel"))
        )
        if x_key is None:
            raise ScholarError(f"the items have the keys {some(list(item))}; name the inputs 'image' or 'x'")
        label, names = item.get(y_key), getattr(features.get(y_key or ""), "names", None)
        if names and label is not None:
            label = names[int(label)] if label >= 0 else None  # Hugging Face hides a label as -1
        return item[x_key], label
    if isinstance(item, tuple | list) and item and (isinstance(item[0], str) or not np.isscalar(item[0])):
        nested = isinstance(item, list) and all(isinstance(part, list) for part in item)  # an image as lists
        if not nested:
            return item[0], item[1] if len(item) > 1 else None
    return item, None


def _only_column(features: Mapping[str, Any], kind: str) -> str | None:
    names = [name for name, feature in features.items() if type(feature).__name__ == kind]
    return names[0] if len(names) == 1 else None


def _is_plain_image_folder(source: Any) -> bool:
    """One without transforms is read from its files, so that its images are not held in memory."""
    kind = type(source)
    return (
        (kind.__module__, kind.__name__) == ("torchvision.datasets.folder", "ImageFolder")
        and not (source.transform or source.target_transform)
        and source.loader.__module__ == kind.__module__
    )


def _has_random_transforms(source: Any) -> bool:
    dataset = source.dataset if isinstance(source, data.DataLoader) else source
    if isinstance(dataset, data.IterableDataset) or not isinstance(dataset, data.Dataset):
        return False
    with _repeatable():
        draws = [_row(x, 0) for x, _ in _pairs(dataset, [0] * 8)]
    return len({draw.tobytes() if isinstance(draw, np.ndarray) else draw.read_bytes() for draw in draws}) > 1


@contextmanager
def _repeatable() -> Iterator[None]:
    """Random transforms draw the same every time, and the caller's random numbers are left as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        with seeded("transforms"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _reseed_if_private() -> None:
    """In one stream of random transforms, a row more or less would change every later one."""
    if PRIVATE.get():
        for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed(secrets.randbits(32))
