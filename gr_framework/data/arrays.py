"""Data sets in .npz files."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.inputs import arranged
from gr_framework.data.labels import index_labels, read_labels
from gr_framework.data.screening import screened
from gr_framework.errors import ScholarError

MAX_BYTES = 8 * 2**30


def read_npz(path: Path) -> Dataset:
    optional = ["x_test", "y_test", "task_train", "task_test", "class_names"]
    arrays = _read(path, ["x_train", "y_train"], optional)
    if ("x_test" in arrays) != ("y_test" in arrays):
        raise ScholarError(f"{path} must hold both x_test and y_test, or neither")
    if "task_test" in arrays and not {"task_train", "x_test"} <= arrays.keys():
        raise ScholarError(f"{path} holds task_test, so it needs task_train and x_test too")
    splits = {part: _split(path, arrays, part) for part in ("train", "test") if f"x_{part}" in arrays}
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
    named = {part: replace(split, y=names[numbers.searchsorted(split.y)]) for part, split in splits.items()}
    return Dataset(named["train"], named.get("test"), names[numbers.searchsorted(classes)].tolist())


def read_unlabelled(path: Path) -> np.ndarray:
    return _read(path, ["x"], [])["x"]


def _split(path: Path, arrays: dict[str, np.ndarray], part: str) -> Split:
    x, name = np.atleast_1d(arrays[f"x_{part}"]), f"x_{part} in {path}"
    y, tasks = (
        read_labels(arrays[key], len(x), f"{key} in {path}") if key in arrays else None
        for key in (f"y_{part}", f"task_{part}")
    )
    assert y is not None
    if part == "test":  # test rows are scored as they are
        arranged(x, name=name)
    return Split(screened(x, y, name) if part == "train" else x, y, tasks)


def _check_header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """NumPy sets aside the memory that a header asks for, before it reads anything."""
    with archive.open(member) as file:
        wide = np.lib.format.read_magic(file) > (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_2_0 if wide else np.lib.format.read_array_header_1_0)(file)
    if not dtype.hasobject and math.prod(shape) * max(1, dtype.itemsize) > member.file_size:
        raise ValueError(f"{member.filename} is damaged: it is too short for its shape {shape}")


def _read(path: Path, required: Sequence[str], optional: Sequence[str]) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    _check_header(archive, member)
        if size > MAX_BYTES:
            raise ValueError(f"it unpacks to {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES // 2**30} GiB")
        with np.load(path) as file:
            keys = {key.lower(): key for key in file}
            if missing := [key for key in required if key not in keys]:
                raise ValueError(f"it has no array '{missing[0]}', only {', '.join(file) or 'nothing'}")
            arrays = {key: file[keys[key]] for key in (*required, *optional) if key in keys}
        return {key: array[:, None] if key[0] == "x" and array.ndim == 3 else array for key, array in arrays.items()}
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        hint = "; save text with .astype(str), and images as one array" if "pickle" in str(error) else ""
        raise ScholarError(f"cannot read {path} as an .npz file: {error}{hint}") from error
