"""A labelled data set, whatever it was read from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gr_framework.data.cache import content_key
from gr_framework.data.inputs import row_keys
from gr_framework.data.labels import Label

UNGUESSABLE_BITS = 100


@dataclass(frozen=True)
class Split:
    x: Any  # an array, `ImageFiles` or `Encoded`
    y: np.ndarray
    tasks: np.ndarray | None = None  # each row's task, if the data say

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, positions: np.ndarray) -> "Split":
        return Split(self.x[positions], self.y[positions], None if self.tasks is None else self.tasks[positions])

    @cached_property
    def keys(self) -> np.ndarray:
        """A hash of each row's content."""
        return row_keys(self.x)

    @cached_property
    def bits(self) -> float:
        """Roughly how hard a row is to guess: the sum of a table's column entropies. Images can't be guessed."""
        if getattr(self.x, "ndim", None) != 2:
            return np.inf
        sample, bits = self.x[:: max(1, len(self) // 256)], 0.0
        # A handful of rows say little about any column, so then every column is taken to be like all the values.
        for column in sample.T if len(self) >= 8 else [sample.ravel()] * sample.shape[1]:
            shares = np.unique(column, return_counts=True)[1] / len(column)
            bits -= float(shares @ np.log2(shares))
            if bits >= UNGUESSABLE_BITS:
                break
        return bits

    @property
    def guessable(self) -> bool:
        """Whether rows are so short that equal ones turn up by chance, and a hash would give one away."""
        return self.bits < UNGUESSABLE_BITS


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split | None
    classes: Sequence[Label]  # in natural order
    test_name: str = "test"  # what the data call their test split, such as "val"
    validation: Split | None = None  # a validation split that exists beside the test split

    def spelled_like(self, known: Sequence[Label]) -> "Dataset":
        """With each class named as in `known`, where only letter case sets them apart."""
        splits = self.train, self.test, self.validation
        names = respell(list({label for split in splits if split for label in np.unique(split.y).tolist()}), known)
        uses = Counter(names[label] for label in self.classes)  # data that have both `a` and `A` mean two classes
        names = {label: name for label, name in names.items() if name != label and uses[name] <= 1}
        if not names:
            return self

        def renamed(split: Split) -> Split:
            return replace(split, y=np.array([names.get(label, label) for label in split.y.tolist()]))

        test, validation = (split and renamed(split) for split in splits[1:])
        classes = [names.get(label, label) for label in self.classes]
        return Dataset(renamed(self.train), test, classes, self.test_name, validation)

    def fingerprint(self) -> str:
        """Changes when the data do."""
        splits = filter(None, (self.train, self.test, self.validation))
        return content_key(piece for split in splits for piece in (split.keys, split.y, split.tasks))


def respell(labels: Sequence[Label], known: Sequence[Label]) -> dict[Label, Label]:
    exact, folded = set(map(str, known)), {str(label).casefold(): str(label) for label in known}
    return {label: label if str(label) in exact else folded.get(str(label).casefold(), label) for label in labels}
