"""Data sets in .npz files."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gr_framework.console import some, warn
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.inputs import arranged
from gr_framework.data.labels import index_labels, read_labels
from gr_framework.data.screening import screened
from gr_framework.data.splits import assemble
from gr_framework.errors import ScholarError

MAX_BYTES = 8 * 2**30
PARTS = ("train", "test", "val")
ARRAYS = ("class_names", *(f"{kind}_{part}" for kind in ("x", "y", "task") for part in PARTS))


def read_npz(path: Path) -> Dataset:
    arrays, others = _read(path, ARRAYS)
    lone_test = not others and arrays.keys() - {"class_names"} == {"x_test", "y_test"}
    _require(path, [] if lone_test else ["x_train", "y_train"], [*arrays, *others])
    for part in PARTS[1:]:
        if (f"x_{part}" in arrays) != (f"y_{part}" in arrays):
            raise ScholarError(f"{path} must hold both x_{part} and y_{part}, or neither")
        if f"task_{part}" in arrays and not {"task_train", f"x_{part}"} <= arrays.keys():
            raise ScholarError(f"{path} holds task_{part}, so it needs task_train and x_{part} too")
    if others:
        warn(
            f"{path}: {some(others)} left out; the arrays are x, y and task with _train, _val or _test, and class_names"
        )
    splits = {part: _split(path, arrays, part) for part in PARTS if f"x_{part}" in arrays}
    train = splits.get("train") or splits["test"]
    classes, _ = index_labels(train.y, len(train))
    if "class_names" in arrays and train.y.dtype.kind != "U":
        numbers = np.unique(np.concatenate([split.y for split in splits.values()]))
        names = _names_of(numbers, arrays["class_names"], path)
        splits = {part: replace(split, y=names[numbers.searchsorted(split.y)]) for part, split in splits.items()}
        classes = names[numbers.searchsorted(classes)].tolist()
    return replace(assemble(splits), classes=classes)


def _names_of(numbers: np.ndarray, class_names: np.ndarray, path: Path) -> np.ndarray:
    """As many names as labels are theirs in order. More names are indexed by label, from 0."""
    names = read_labels(class_names, class_names.size, f"class_names in {path}")
    if len(names) != len(numbers):
        if numbers.dtype.kind != "i" or numbers[0] < 0 or numbers[-1] >= len(names):
            raise ScholarError(f"{path} has {len(names)} class_names for labels {numbers[0]} to {numbers[-1]}")
        if numbers[0]:  # they may have been meant to count from 1
            warn(f"{path}: class_names count from 0, so the label {numbers[0]} is '{names[numbers[0]]}'")
        names = names[numbers]
    if len(set(names)) < len(names):
        raise ScholarError(f"{path} gives two classes the same name in class_names")
    return names


def read_unlabelled(path: Path) -> np.ndarray:
    arrays, others = _read(path, ["x"])
    _require(path, ["x"], [*arrays, *others])
    return arrays["x"]


def _require(path: Path, required: Sequence[str], found: Sequence[str]) -> None:
    if missing := [key for key in required if key not in found]:
        raise ScholarError(f"{path} has no array '{missing[0]}', only {', '.join(found) or 'nothing'}")


def _split(path: Path, arrays: dict[str, np.ndarray], part: str) -> Split:
    x, name = np.atleast_1d(arrays[f"x_{part}"]), f"x_{part} in {path}"
    y, tasks = (
        read_labels(arrays[key], len(x), f"{key} in {path}") if key in arrays else None
        for key in (f"y_{part}", f"task_{part}")
    )
    assert y is not None
    if part != "train":  # test rows are scored as they are
        arranged(x, name=name)
    return Split(screened(x, y, name) if part == "train" else x, y, tasks)


def _check_header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """NumPy sets aside the memory that a header asks for, before it reads anything."""
    with archive.open(member) as file:
        wide = np.lib.format.read_magic(file) > (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_2_0 if wide else np.lib.format.read_array_header_1_0)(file)
    if not dtype.hasobject and math.prod(shape) * max(1, dtype.itemsize) > member.file_size:
        raise ValueError(f"{member.filename} is damaged: it is too short for its shape {shape}")


def _read(path: Path, wanted: Sequence[str]) -> tuple[dict[str, np.ndarray], list[str]]:
    """The wanted arrays that the file has, in any letter case, and the names of its others."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    _check_header(archive, member)
        if size > MAX_BYTES:
            raise ValueError(f"it unpacks to {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES // 2**30} GiB")
        with np.load(path) as file:
            arrays = {key.lower(): file[key] for key in file if key.lower() in wanted}
            others = [key for key in file if key.lower() not in wanted]
        return {key: x[:, None] if key[0] == "x" and x.ndim == 3 else x for key, x in arrays.items()}, others
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        hint = "; save text with .astype(str), and images as one array" if "pickle" in str(error) else ""
        raise ScholarError(f"cannot read {path} as an .npz file: {error}{hint}") from error
