"""Whatever a user hands over in Python, as arrays or image files."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gr_framework.console import some, warn
from gr_framework.data import tables
from gr_framework.data.arrays import read_npz, read_unlabelled
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.folders import find_images, read_folder
from gr_framework.data.images import ImageFiles
from gr_framework.data.inputs import DataSpec, Encoded, as_array
from gr_framework.data.items import read_items, stacked
from gr_framework.data.labels import read_labels
from gr_framework.data.screening import screened
from gr_framework.data.splits import assemble, role_of
from gr_framework.data.trees import is_tree
from gr_framework.errors import ScholarError


def labelled(x: Any, y: Any = None, part: str = "train") -> tuple[Any, np.ndarray]:
    """Inputs and labels. For scoring, `part="test"` takes a source's test split if it has one, and mends nothing."""
    if y is None and isinstance(x, str | PathLike | Mapping | Dataset):
        dataset = read_object(x)
        split = dataset.test if part == "test" and dataset.test else dataset.train
        return split.x, split.y
    x, y = _inputs_and_labels(x) if y is None else (unlabelled(x), y)
    if y is None:
        raise ScholarError("the data have no labels; give y, or items that are (input, label) pairs")
    y = read_labels(y, len(x))
    return screened(x, y, "the inputs") if part == "train" and isinstance(x, np.ndarray) else x, y


def unlabelled(x: Any) -> Any:
    if isinstance(x, ImageFiles | Encoded):
        return x
    if isinstance(x, str | PathLike):
        path = Path(x).expanduser()
        if path.suffix.lower() == ".npz":
            return read_unlabelled(path)
        return read_object(path).train.x if path.suffix.lower() in tables.SUFFIXES else stacked(find_images([path]))
    if isinstance(x, Image.Image):
        x = [x]
    if isinstance(x, Mapping):
        raise ScholarError(f"give one split, not all of {', '.join(map(str, x))}")
    return np.atleast_1d(as_array(x)) if _is_array(x) else read_items(x)[0]


def column_names(x: Any) -> tuple[str, ...]:
    """Those of a data frame, if all are text."""
    names = tuple(x.columns) if hasattr(x, "columns") and hasattr(x, "__array__") else ()
    return names if all(isinstance(name, str) for name in names) else ()


def by_columns(x: Any, spec: DataSpec | None) -> Any:
    """A data frame with its columns in the order of the first task's. Anything else is left as it is."""
    if not (spec and spec.columns and (names := column_names(x))) or names == spec.columns:
        return x
    if differing := sorted(set(names) ^ set(spec.columns)):
        raise ScholarError(f"these columns differ from the first task's: {some(differing)}; give the same ones")
    return x[list(spec.columns)]


def read_object(source: Any, classes: str | None = None) -> Dataset:
    """A path, anything that `labelled` takes, or a mapping from splits' names to such things."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            raise ScholarError(f"{source} does not exist")
        if is_tree(path):
            return read_folder(path, classes)
        return tables.read_table(path) if path.suffix.lower() in tables.SUFFIXES else read_npz(path)
    parts = {str(name): part for name, part in source.items()} if isinstance(source, Mapping) else {"train": source}
    if len(parts) == 1:
        return assemble({name: Split(*labelled(part)) for name, part in parts.items()})
    if "train" not in map(role_of, parts):
        raise ScholarError(f"a mapping's keys must be splits, such as train and test, not {some(list(parts))}")
    splits = {}
    for name, part in parts.items():
        x, y = _inputs_and_labels(part) if (role := role_of(name)) else (None, None)
        if y is None and role != "train":
            warn(f"'{name}' is left out: it is not a train, val or test split with labels")
        else:
            splits[name] = Split(*labelled(x, y, "train" if role == "train" else "test"))
    return assemble(splits)


def _inputs_and_labels(source: Any) -> tuple[Any, Any]:
    if isinstance(source, str | PathLike):
        return labelled(source)
    if _is_pair(source):
        return unlabelled(source[0]), source[1]
    return (source, None) if _is_array(source) or isinstance(source, ImageFiles) else read_items(source)


def _is_array(x: Any) -> bool:
    """Arrays, tensors, data frames and nested lists of numbers, as opposed to collections of items."""
    if isinstance(x, list | tuple):
        return not x or (isinstance(x[0], list | tuple) and all(isinstance(v, int | float | np.number) for v in x[0]))
    if isinstance(x, Encoded) or hasattr(x, "toarray"):
        return True
    if hasattr(x, "__array__"):
        return not (np.ndim(x) == 1 and isinstance(next(iter(x), None), str | PathLike | Image.Image))
    return not (hasattr(x, "__iter__") or hasattr(x, "__getitem__"))


def _is_pair(x: Any) -> bool:
    """Whether this is (x, y), as opposed to two items."""
    if not (isinstance(x, list | tuple) and len(x) == 2):
        return False
    labels = x[1]
    if isinstance(labels, Sequence) and not isinstance(labels, str):
        return all(np.isscalar(label) or getattr(label, "ndim", None) == 0 for label in labels)
    return hasattr(labels, "__array__") and np.ndim(labels) > 0 and (isinstance(x, tuple) or np.ndim(labels) == 1)
