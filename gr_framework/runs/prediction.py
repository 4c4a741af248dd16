"""`scholar predict` and `scholar evaluate`."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from gr_framework.console import percent, some, warn
from gr_framework.data.arrays import read_unlabelled
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.folders import find_images
from gr_framework.data.images import ImageFiles
from gr_framework.errors import ScholarError
from gr_framework.evaluation.accuracy import accuracy, class_scores, confusion
from gr_framework.reports.tables import Table
from gr_framework.runs.finished import saved_options
from gr_framework.scholar.checkpoint import saved_tasks
from gr_framework.scholar.scholar import Scholar

CHUNK = 1024  # files in memory at once


def label_inputs(scholar: Scholar, inputs: Sequence[Path], task: int | None) -> Table:
    rows: list[tuple[str, object, float]] = []
    for names, x in _chunks(find_images(inputs)):
        confidences, outputs = scholar.predict_proba(x, task).max(1)
        labels = (scholar.classes[output] for output in outputs.tolist())
        rows += zip(names, labels, (round(value, 4) for value in confidences.tolist()), strict=True)
    if not rows:
        raise ScholarError(f"no images in {', '.join(map(str, inputs))}")
    return Table(("path", "label", "probability"), rows)


def parent_of(scholar: Scholar, run: Path, named: Path | None, **opening: Any) -> Scholar | None:
    """The version to compare with: the one named, or the run that this one went on from."""
    options = saved_options(run)
    folder = named or (Path(options.parent) if options and options.parent else None)
    if folder and not (named or saved_tasks(folder)):
        warn(f"the parent run is no longer at {folder}; give --parent to compare with it")
        return None
    parent = Scholar.load(folder, **opening) if folder else None
    if parent and parent.syllabus.conditions != scholar.syllabus.conditions[: len(parent.syllabus.conditions)]:
        raise ScholarError(f"{folder} is not an earlier version of {run}; give the right one as --parent")
    return parent


def evaluate(scholar: Scholar, dataset: Dataset, parent: Scholar | None) -> Table:
    """Accuracy for each class and for all of them, with the change from `parent`."""
    if isinstance(dataset.train.x, ImageFiles):
        dataset = dataset.spelled_like(scholar.classes)
    data = dataset.test or dataset.train
    data = Split(scholar.encode(data.x), data.y)  # a parent has the same frozen encoder
    now, before = _scores(scholar, data), _scores(parent, data) if parent else {}
    if not now:
        raise ScholarError(f"this run knows none of these classes; it knows {some(scholar.classes)}")
    labels = [str(label) for label in dataset.classes if label in data.y]
    if strangers := [label for label in labels if label not in now]:
        warn(f"left out, because this run has not learned them: {some(strangers)}")

    def row(name: str, members: Sequence[str]) -> list[object]:
        current, earlier = (accuracy({k: scores[k] for k in members if k in scores}) for scores in (now, before))
        cells: list[object] = [name, sum(now[label][1] for label in members), percent(current)]
        if parent and current is not None and earlier is not None and set(members) <= before.keys():
            return [*cells, percent(earlier), f"{100 * (current - earlier):+.1f}"]
        return [*cells, "", "new" if len(members) == 1 else ""] if parent else cells

    rows = [row(label, [label]) for label in labels if label in now]
    rows += [row("(the parent's classes)", list(before))] if before else []
    header = ["Class", "Rows", "Accuracy", *(["Parent", "Change (points)"] if parent else [])]
    return Table(header, [*rows, row("(all)", list(now))])


def _scores(scholar: Scholar, data: Split) -> dict[str, list[int]]:
    """[correct, total] for each class that the scholar knows, under the latest task that taught it."""
    scores, names = {}, data.y.astype(str)
    for task, output in {str(c.label): (c.task, str(c.label)) for c in scholar.syllabus.conditions}.values():
        # A split stream in domain-IL names each output after its classes, as in "0/2/4".
        for label in {output, *(output.split("/") if scholar.scenario == "domain" else [])}:
            if len(rows := np.flatnonzero(names == label)):
                counts = confusion(scholar, Split(data.x[rows], np.full(len(rows), output)), task + 1)
                scores[label] = class_scores(counts)[output]
    return scores


def _chunks(paths: Sequence[Path]) -> Iterator[tuple[list[str], object]]:
    for is_array, group in groupby(paths, lambda path: path.suffix.lower() == ".npz"):
        files = list(group)
        if is_array:
            for path in files:
                x = read_unlabelled(path)
                yield [f"{path}[{row}]" for row in range(len(x))], x
        else:
            for start in range(0, len(files), CHUNK):
                yield list(map(str, files[start : start + CHUNK])), ImageFiles(files[start : start + CHUNK])
