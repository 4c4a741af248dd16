"""What --epsilon changes about a run's data: every training row is learned, once, and none is fingerprinted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gr_framework.config.schema import DataOptions, RunOptions
from gr_framework.data.cache import content_key
from gr_framework.data.dataset import Dataset
from gr_framework.data.holdout import Source, Subset, divide
from gr_framework.data.labels import Label
from gr_framework.data.public import first_copies, public_shape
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
        raise ScholarError(
            f"rows held out of {name} would have no guarantee; give it a val split, or drop --validation"
        )
    train = Subset.whole(dataset.train)
    return Source(name, dataset.classes, train, train[:0], "test")


def without_copies(sources: Sequence[Source]) -> list[Source]:
    """Each image stays where it first occurs, whatever the task or the class of its copies."""
    keys = [source.train.keys for source in sources]
    kept = first_copies(np.concatenate(keys), public_shape(sources[0].train.split.x))
    marks = np.split(kept, np.cumsum([len(each) for each in keys]))
    distinct = [replace(source, train=source.train[mark]) for source, mark in zip(sources, marks, strict=False)]
    for before, after in zip(sources, distinct, strict=True):
        if emptied := set(before.train.y.tolist()) - set(after.train.y.tolist()):
            raise ScholarError(f"class {min(emptied)} of {before.name} holds only copies of earlier rows; remove it")
    return distinct


def public_fingerprint(options: DataOptions, stream: Stream, parent_key: str | None) -> str:
    """A hash of the content would confirm a guess at it, so a private run knows its data by their names."""
    return content_key([options.sources, [list(task.classes) for task in stream.tasks], parent_key])
