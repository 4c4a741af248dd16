"""A labelled data set, whatever it was read from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gr_framework.console import some
from gr_framework.data.cache import content_key
from gr_framework.data.images import ImageFiles
from gr_framework.data.labels import Label
from gr_framework.errors import ScholarError
from gr_framework.randomness import derive_seed


@dataclass(frozen=True)
class Split:
    x: Any  # an array, `ImageFiles` or `Encoded`
    y: np.ndarray
    tasks: np.ndarray | None = None  # each row's task, if the data say

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, positions: np.ndarray) -> "Split":
        return Split(self.x[positions], self.y[positions], None if self.tasks is None else self.tasks[positions])

    def shuffled_class(self, label: Label, purpose: object) -> np.ndarray:
        """One class's positions, in an order that no other class affects."""
        random = np.random.default_rng(derive_seed(purpose, str(label)))
        return random.permutation(np.flatnonzero(self.y == label))

    def hold_out(self, purpose: str) -> tuple["Split", "Split"]:
        """Four fifths and one fifth of each class, the same for every seed."""
        held = np.zeros(len(self), bool)
        for label in np.unique(self.y).tolist():
            positions = self.shuffled_class(label, purpose)
            held[positions[: len(positions) // 5]] = True
        return self[np.flatnonzero(~held)], self[np.flatnonzero(held)]


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split | None
    classes: Sequence[Label]  # in natural order
    test_name: str = "test"  # what the data call their test split, such as "val"
    validation: Split | None = None  # a validation split that exists beside the test split

    @property
    def scored_on(self) -> str:
        """What kind of rows `test` holds: "test", "validation" or "held-out"."""
        name = self.test_name.casefold()
        return name if name == "held-out" else "validation" if "val" in name or "dev" in name else "test"

    def with_test_set(self, validate: bool) -> "Dataset":
        """With a hold-out if there is no test set. `validate` scores on part of the training set."""
        train, test = (self.train, self.test) if self.test else self.train.hold_out("test")
        if strangers := sorted(set(test.y.tolist()) - set(self.classes)):
            raise ScholarError(f"the test set has classes with no training data: {some(strangers)}")
        if validate:
            train, test = (train, self.validation) if self.validation else train.hold_out("validation")
        name = "validation" if validate else self.test_name if self.test else "held-out"
        return replace(self, train=train, test=test, test_name=name)

    def spelled_like(self, known: Sequence[Label]) -> "Dataset":
        """With each class named as in `known`, where only letter case sets them apart."""
        names = respell(self.classes, known)

        def renamed(split: Split) -> Split:
            return replace(split, y=np.array([names.get(label, label) for label in split.y.tolist()]))

        test, validation = (split and renamed(split) for split in (self.test, self.validation))
        return Dataset(renamed(self.train), test, list(names.values()), self.test_name, validation)

    def fingerprint(self) -> str:
        """Changes when the data do."""
        pieces: list[object] = []
        for split in filter(None, (self.train, self.test)):
            files = split.x.paths if isinstance(split.x, ImageFiles) else None
            pieces += [split.y, content_key(split.x.keys()) if files else split.x]
        return content_key(pieces)


def respell(labels: Sequence[Label], known: Sequence[Label]) -> dict[Label, Label]:
    exact, folded = set(map(str, known)), {str(label).casefold(): str(label) for label in known}
    return {label: label if str(label) in exact else folded.get(str(label).casefold(), label) for label in labels}
