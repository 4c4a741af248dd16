"""Splits as people name them, put together as a data set."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gr_framework.console import some
from gr_framework.data.dataset import Dataset, Split, respell
from gr_framework.data.labels import index_labels
from gr_framework.errors import ScholarError

ROLES = {"train": "train(ing|val)?", "test": "test(ing)?|hold.?out", "val": "val(id|idation)?|dev|eval(uation)?"}


def role_of(name: str) -> str | None:
    """Whether a name such as "seg_train" or "Validation Data" means "train", "test" or "val"."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    roles = [role for role, word in ROLES.items() if re.search(f"(?<![a-z])({word})(set|data)?(?![a-z])", words)]
    return roles[0] if len(roles) == 1 else None


def assemble(splits: Mapping[str, Split]) -> Dataset:
    """A lone split is the training set, whatever its name. Validation data stand in for missing test data."""
    names = {role_of(name) if len(splits) > 1 else "train": name for name in splits}
    if len(names) < len(splits) or None in names or "train" not in names:
        raise ScholarError(f"the splits are {some(list(splits))}; have one train, and at most one val and one test")
    train = splits[names["train"]]
    classes, _ = index_labels(train.y, len(train))

    def spelled(role: str) -> Split | None:
        if role not in names:
            return None
        split = splits[names[role]]
        spelling = respell(np.unique(split.y).tolist(), classes)
        return replace(split, y=np.array([spelling[label] for label in split.y.tolist()]))

    test, validation = spelled("test"), spelled("val")
    if test is None and validation:
        return Dataset(train, validation, classes, names["val"])
    return Dataset(train, test, classes, names.get("test", "test"), validation)
