"""The user's labels: integers or text, in natural order."""

import re
import unicodedata
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gr_framework.errors import ScholarError

Label = int | str


def natural(label: Label) -> tuple[Any, ...]:
    """A sort key under which 2 comes before 10, and letter case hardly matters."""
    text = str(label)
    if re.fullmatch(r"-[0-9]+", text):
        return ["", int(text), ""], text
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", text.casefold()))], text


def tidy(name: str) -> str:
    """One spelling for a name: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).strip()


def read_labels(y: Any, rows: int, name: str = "y") -> np.ndarray:
    """`y` as a flat array of integers or strings."""
    if isinstance(y, Tensor):
        y = y.detach().cpu().double() if y.is_floating_point() else y.cpu()
    labels = np.asarray(y)
    if labels.dtype == object:  # as pandas holds text, and numbers with gaps
        if not all(isinstance(label, str | bytes | Number) and label == label for label in labels.flat):
            raise ScholarError(f"{name} has missing labels; give every row a whole number or text")
        labels = np.array(labels.tolist())
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1:
        raise ScholarError(f"{name} has shape {labels.shape}; give one label per row, not one-hot vectors")
    if len(labels) != rows or not rows:
        raise ScholarError(f"{name} has {len(labels)} labels for {rows} rows" if rows else f"{name}: there are no rows")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ScholarError(f"{name} has missing or fractional labels; use whole numbers or text")
    if labels.dtype.kind in "biuf":
        return labels.astype(np.int64)
    names, index = np.unique(
        np.char.decode(labels) if labels.dtype.kind == "S" else labels.astype(str), return_inverse=True
    )
    tidied = [tidy(text) for text in names]
    for gap in {"", "nan", "<NA>"}.intersection(tidied):  # what .astype(str) makes of a missing value
        row = int(np.argmax(index == tidied.index(gap)))
        raise ScholarError(f"{name} has a missing label, '{gap}', in row {row}; label that row or remove it")
    return np.array(tidied)[index]


def index_labels(y: Any, rows: int) -> tuple[list[Label], Tensor]:
    """The distinct labels in natural order, and each row's position among them."""
    distinct, index = np.unique(read_labels(y, rows), return_inverse=True)
    labels = sorted(distinct.tolist(), key=natural)
    position = {label: number for number, label in enumerate(labels)}
    return labels, torch.tensor([position[label] for label in distinct.tolist()])[torch.from_numpy(index)]
