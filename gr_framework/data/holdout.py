"""Which rows of a data set are learned, and which are scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gr_framework.console import some
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.labels import Label
from gr_framework.errors import ScholarError
from gr_framework.randomness import derive_seed

ScoredOn = Literal["test", "validation", "held-out"]


@dataclass(frozen=True)
class Subset:
    """Some rows of a split. The split stays whole, so that an error can name a row by the user's own number."""

    split: Split
    rows: np.ndarray

    @classmethod
    def whole(cls, split: Split) -> "Subset":
        return cls(split, np.arange(len(split)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> "Subset":
        return Subset(self.split, self.rows[index])

    def __or__(self, other: "Subset") -> "Subset":
        return Subset(self.split, np.union1d(self.rows, other.rows))

    @property
    def y(self) -> np.ndarray:
        return self.split.y[self.rows]

    @property
    def keys(self) -> np.ndarray:
        return self.split.keys[self.rows]

    def take(self) -> Split:
        return self.split[self.rows]

    def among(self, classes: Sequence[Label]) -> "Subset":
        return self[np.isin(self.y, classes)]

    def by_class(self) -> dict[Label, np.ndarray]:
        """The positions of each class's rows."""
        return positions_by_value(self.y)

    def hold_out(self, purpose: str, by_content: bool) -> tuple["Subset", "Subset"]:
        """Four fifths and one fifth of each class, the same for every seed.

        By content, a row keeps its side when others come or go. Built-in data never change, and go by position.
        """
        held = np.zeros(len(self), bool)
        draws = self._draws(purpose) if by_content else None
        for label, members in self.by_class().items():
            if draws is None:
                held[shuffled(members, label, purpose)[: len(members) // 5]] = True
            elif len(distinct := np.unique(draws[members])) >= 5:
                # Chance may hold out none of a small class, or most of it.
                count = np.clip((distinct < 1 / 5).sum(), 1, 2 * len(distinct) // 5)
                held[members] = draws[members] <= distinct[count - 1]
        return self[~held], self[held]

    def _draws(self, purpose: str) -> np.ndarray:
        """A number in 0..1 for each row, from its content. Copies of an image get the same one."""
        keys = self.keys
        if self.split.guessable:  # equal rows of a short table are separate observations
            order = np.argsort(keys, kind="stable")
            earlier_copies = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
            keys[order] *= (2 * earlier_copies + 1).astype(np.uint64)
        return keys * np.uint64(derive_seed(purpose) | 1) / 2**64


@dataclass(frozen=True)
class Source:
    """One data set, divided into rows to learn and rows to score."""

    name: str
    classes: Sequence[Label]
    train: Subset
    test: Subset
    scored_on: ScoredOn


def divide(
    name: str, dataset: Dataset, validate: bool = False, by_content: bool = False, known: Sequence[Label] = ()
) -> Source:
    """Hold rows out if there is no test set. `validate` leaves the test set alone; `known` classes may be in it."""
    train = Subset.whole(dataset.train)
    scored_on: ScoredOn
    if dataset.test:
        test, test_name = Subset.whole(dataset.test), dataset.test_name.casefold()
        scored_on = "validation" if "val" in test_name or "dev" in test_name else "test"
    else:
        (train, test), scored_on = train.hold_out("test", by_content), "held-out"
    if validate and dataset.validation:
        test, scored_on = Subset.whole(dataset.validation), "validation"
    elif validate:
        (train, test), scored_on = train.hold_out("validation", by_content), "validation"
    if strangers := sorted(set(map(str, np.unique(test.y))) - set(map(str, [*dataset.classes, *known]))):
        raise ScholarError(f"the {scored_on} set of {name} has classes with no training data: {some(strangers)}")
    return Source(name, dataset.classes, train, test, scored_on)


def positions_by_value(values: np.ndarray) -> dict[Any, np.ndarray]:
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts)[1:], strict=True))


def shuffled(members: np.ndarray, label: Label, purpose: object) -> np.ndarray:
    """One class's positions, in an order that no other class affects."""
    return np.random.default_rng(derive_seed(purpose, str(label))).permutation(members)
