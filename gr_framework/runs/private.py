"""What --epsilon changes about a run's data: every training row is learned, once, and none is fingerprinted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gr_framework.components.privacy import require_new_classes
from gr_framework.config.schema import DataOptions, RunOptions
from gr_framework.data.cache import content_key
from gr_framework.data.dataset import Dataset
from gr_framework.data.holdout import Source, Subset, divide
from gr_framework.data.labels import Label
from gr_framework.data.public import public_shape, single_copies
from gr_framework.data.sources import BUILT_IN
from gr_framework.data.stream import Stream
from gr_framework.errors import ScholarError


def check_options(run: RunOptions) -> None:
    if run.moves_pixels:
        raise ScholarError(f"a {run.stream} stream has each image in every task, which --epsilon can't cover; drop one")
    if run.shots or run.stream != "split":
        flag = "--shots" if run.shots else f"--stream {run.stream}"
        raise ScholarError(f"under {flag}, one row decides where others go, which --epsilon can't cover; drop one")
    if run.show_real:
        raise ScholarError("--show-real would put training images in a private run's folder; leave it out")


def divided(name: str, dataset: Dataset, options: DataOptions, by_content: bool, known: Sequence[Label]) -> Source:
    """Scored rows have no guarantee, so under one none is taken from the user's training rows."""
    if not options.epsilon or name in BUILT_IN or (dataset.validation if options.validation else dataset.test):
        return divide(name, dataset, options.validation, by_content, known)
    if options.validation:
        fix = f"its {dataset.test_name} split is scored without it" if dataset.test else "or give it a val split"
        raise ScholarError(f"rows held out of {name} would have no guarantee; drop --validation ({fix})")
    train = Subset.whole(dataset.train)
    return Source(name, dataset.classes, train, train[:0], "test")


def without_copies(sources: Sequence[Source]) -> list[Source]:
    """Copies are found across all the sources and tasks."""
    keys = [source.train.keys for source in sources]
    groups = [_task_and_class(number, source.train) for number, source in enumerate(sources)]
    kept = single_copies(np.concatenate(keys), np.concatenate(groups), public_shape(sources[0].train.split.x))
    marks = np.split(kept, np.cumsum([len(each) for each in keys]))
    distinct = [replace(source, train=source.train[mark]) for source, mark in zip(sources, marks, strict=False)]
    for before, after in zip(sources, distinct, strict=True):
        if emptied := set(before.train.y.tolist()) - set(after.train.y.tolist()):
            raise ScholarError(f"class {min(emptied)} of {before.name} holds only copies of other rows; remove it")
    return distinct


def public_fingerprint(options: DataOptions, stream: Stream, parent_key: str | None) -> str:
    """A hash of the content would confirm a guess at it, so a private run knows its data by their names."""
    return content_key([options.sources, [list(task.classes) for task in stream.tasks], parent_key])


def check_rows_are_new(known: Sequence[Label], stream: Stream, options: DataOptions) -> None:
    """As far as names can tell. In domain-IL, a class is taught under another name than the data's."""
    if options.after_task:
        raise ScholarError("the run's later tasks may have learned these rows; if they have not, pass --new-rows")
    taught = [label for index in range(len(stream)) for label in stream.labels(index)]
    require_new_classes([*taught, *(label for source in stream.sources for label in source.classes)], known)


def _task_and_class(source: int, rows: Subset) -> np.ndarray:
    tasks = [None] * len(rows) if rows.split.tasks is None else rows.split.tasks[rows.rows].tolist()
    return np.array([f"{source} {task!r} {label}" for task, label in zip(tasks, rows.y.tolist(), strict=True)])
