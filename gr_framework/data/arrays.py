"""Data sets in .npz files."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.labels import index_labels, read_labels
from gr_framework.errors import ScholarError

MAX_BYTES = 8 * 2**30


def read_npz(path: Path) -> Dataset:
    arrays = _read(path, ["x_train", "y_train"], ["x_test", "y_test", "class_names"])
    if ("x_test" in arrays) != ("y_test" in arrays):
        raise ScholarError(f"{path} must hold both x_test and y_test, or neither")
    splits = {
        part: Split(x, read_labels(arrays[f"y_{part}"], len(np.atleast_1d(x)), f"y_{part} in {path}"))
        for part in ("train", "test")
        if (x := arrays.get(f"x_{part}")) is not None
    }
    classes, _ = index_labels(splits["train"].y, len(splits["train"]))
    if "class_names" not in arrays or splits["train"].y.dtype.kind == "U":
        return Dataset(splits["train"], splits.get("test"), classes)
    names = read_labels(arrays["class_names"], arrays["class_names"].size, f"class_names in {path}")
    numbers = np.unique(np.concatenate([split.y for split in splits.values()]))
    if len(names) != len(numbers):  # then the names are indexed by label
        if numbers.dtype.kind != "i" or numbers[0] < 0 or numbers[-1] >= len(names):
            raise ScholarError(f"{path} has {len(names)} class_names for labels {numbers[0]} to {numbers[-1]}")
        names = names[numbers]
    if len(set(names)) < len(names):
        raise ScholarError(f"{path} gives two classes the same name in class_names")
    named = {part: Split(split.x, names[numbers.searchsorted(split.y)]) for part, split in splits.items()}
    return Dataset(named["train"], named.get("test"), names[numbers.searchsorted(classes)].tolist())


def read_unlabelled(path: Path) -> np.ndarray:
    return _read(path, ["x"], [])["x"]


def _read(path: Path, required: Sequence[str], optional: Sequence[str]) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise ValueError(f"it unpacks to {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES // 2**30} GiB")
        with np.load(path) as file:
            keys = {key.lower(): key for key in file}
            if missing := [key for key in required if key not in keys]:
                raise ValueError(f"it has no array '{missing[0]}', only {', '.join(file) or 'nothing'}")
            arrays = {key: file[keys[key]] for key in (*required, *optional) if key in keys}
        return {key: array[:, None] if key[0] == "x" and array.ndim == 3 else array for key, array in arrays.items()}
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        hint = "; save text with .astype(str), and images as one array" if "pickle" in str(error) else ""
        raise ScholarError(f"cannot read {path} as an .npz file: {error}{hint}") from error
