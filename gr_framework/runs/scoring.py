"""`scholar evaluate`: each class's accuracy on rows that a run has not learned."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gr_framework.config.schema import RunOptions
from gr_framework.console import percent, say, show_table, some, warn
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.holdout import Subset, positions_by_value
from gr_framework.data.labels import natural
from gr_framework.data.ledger import Ledger
from gr_framework.data.sources import read_dataset
from gr_framework.errors import ScholarError
from gr_framework.evaluation.accuracy import accuracy, class_scores, most_confused
from gr_framework.runs.finished import checkpoint_key, learned_rows, open_run, saved_options
from gr_framework.scholar.checkpoint import read_manifest, saved_tasks
from gr_framework.scholar.scholar import Scholar

Scores = dict[str, list[int]]  # [correct, total] for each class


def evaluate(
    run: Path,
    data: str,
    classes: str | None = None,
    parent: Path | None = None,
    after_task: int | None = None,
    **opening: Any,
) -> None:
    scholar, options = open_run(run, after_task, **opening), saved_options(run)
    dataset = read_dataset(data, classes or (options.classes if options else None)).spelled_like(scholar.classes)
    ledger = learned_rows(run, scholar.syllabus.tasks, dataset)
    earlier = _parent(scholar, ledger, parent, options, **opening)
    test, notes = _unlearned(dataset, ledger, f"{run} has learned every row of {data}")
    test = Split(scholar.encode(test.x), test.y)  # a parent has the same frozen encoder
    counts = _confusion(scholar, test)
    if not counts:
        raise ScholarError(f"this run knows none of these classes; it knows {some(scholar.classes)}")
    now = class_scores(counts)
    if strangers := sorted(set(map(str, test.y.tolist())) - now.keys(), key=natural):
        warn(f"left out, because this run has not learned them: {some(strangers)}")

    header = ["Class", "Rows", "Accuracy", *(["Parent", "Change (points)"] if earlier else [])]
    show_table(header, _rows(now, class_scores(_confusion(earlier, test)) if earlier else None))
    split = f"the {dataset.test_name} split of {data}" if dataset.test else data
    say(" ".join([f"Accuracy is {scholar.scenario}-IL, on {split}; totals are over rows, not classes.", *notes]))
    if pairs := most_confused(counts):
        say("Most confused:")
        rows = [(pair.true, pair.predicted, pair.rows, percent(pair.share)) for pair in pairs]
        show_table(("True class", "Taken for", "Rows", "Share of the class"), rows)


def _unlearned(dataset: Dataset, ledger: Ledger, all_learned: str) -> tuple[Split, list[str]]:
    """The rows to score, and what the user should know about them."""
    split = dataset.test or dataset.train
    fresh = Subset.whole(split)[ledger.learned_as(split) == ""]
    if not fresh:
        raise ScholarError(f"{all_learned}, so none can test it; give other data, or see its results.json")
    notes = [f"{len(split) - len(fresh):,} rows that the run learned are left out."] if len(fresh) < len(split) else []
    if not ledger.exact:
        why = "Its rows are too short to record one by one" if ledger.whole else "Its record of rows is incomplete"
        notes.append(f"{why}, so any other rows that it learned would be scored too.")
    return fresh.take() if len(fresh) < len(split) else split, notes


def _parent(
    scholar: Scholar, ledger: Ledger, named: Path | None, options: RunOptions | None, **opening: Any
) -> Scholar | None:
    """The version to compare with: the one named, or the run that this one went on from."""
    folder = named or (Path(options.parent) if options and options.parent else None)
    if folder is None:
        return None
    if not (named or saved_tasks(folder)):
        warn(f"the parent run is no longer at {folder}; give --parent to compare with it")
        return None
    task = options.after_task if options and options.after_task in saved_tasks(folder) else None
    parent = open_run(folder, task, **opening)
    conditions = parent.syllabus.conditions
    is_recorded = checkpoint_key(read_manifest(folder, task)) in ledger.ancestors
    if not is_recorded and conditions != scholar.syllabus.conditions[: len(conditions)]:
        raise ScholarError(f"{folder} is not an earlier version of this run; give the right one as --parent")
    return parent


def _confusion(scholar: Scholar, test: Split) -> Counter[tuple[str, str]]:
    """Over the classes that the scholar knows, each under the latest task that taught it."""
    taught: dict[str, tuple[int, str]] = {}
    for condition in scholar.syllabus.conditions:
        output = str(condition.label)
        # A split stream in domain-IL names each output after its classes, as in "0/2/4".
        for label in (output, *(output.split("/") if scholar.scenario == "domain" else [])):
            taught[label] = condition.task + 1, output
    counts: Counter[tuple[str, str]] = Counter()
    for label, rows in positions_by_value(np.asarray(test.y).astype(str)).items():
        if label in taught:
            task, output = taught[label]
            predictions = map(str, scholar.predict(test.x[rows], task))
            counts.update((label, label if predicted == output else predicted) for predicted in predictions)
    return counts


def _rows(now: Scores, before: Scores | None) -> list[list[object]]:
    def row(name: str, members: Sequence[str]) -> list[object]:
        current = accuracy({label: now[label] for label in members}) or 0.0
        cells: list[object] = [name, sum(now[label][1] for label in members), percent(current)]
        if before is None:
            return cells
        if not set(members) <= before.keys():
            return [*cells, "", "new" if len(members) == 1 else ""]
        earlier = accuracy({label: before[label] for label in members}) or 0.0
        return [*cells, percent(earlier), f"{100 * (current - earlier):+.1f}"]

    rows = [row(label, [label]) for label in sorted(now, key=natural)]
    if shared := [label for label in before or () if label in now]:
        rows.append(row("(the parent's classes)", shared))
    return [*rows, row("(all)", list(now))]
