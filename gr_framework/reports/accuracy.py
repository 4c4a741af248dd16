"""The figures of a run's accuracy, which a study's page reuses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from gr_framework.console import percent
from gr_framework.evaluation.accuracy import most_confused
from gr_framework.reports.figures import MOST_CELLS, MOST_LABELS, curves, heat_map
from gr_framework.reports.page import Section
from gr_framework.reports.records import Record
from gr_framework.reports.styles import Styles
from gr_framework.reports.tables import Table


def accuracy_curve(runs: Sequence[Record]) -> dict[int, list[float]]:
    """After each task, each run's accuracy on all tasks so far."""
    curve = defaultdict(list)
    for run in runs:
        for task, value in enumerate(run.results["incremental_accuracy"], run.results["first_task"]):
            if value is not None:
                curve[task].append(100 * value)
    return curve


def add_stability(section: Section, groups: Mapping[str, Sequence[Record]], styles: Styles) -> None:
    """Accuracy on the earlier tasks from step to step, for the runs that had --eval-every."""
    series: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, runs in groups.items():
        for run in runs:
            for point in (point for entry in run.history for point in entry.get("within", [])):
                if point["old"] is not None:
                    series[name][point["step"]].append(100 * point["old"])
    if series:
        in_order = {name: dict(sorted(points.items())) for name, points in series.items()}
        drawing = curves(in_order, styles, "The solver's step", "Accuracy on earlier tasks (%)")
        section.figure("stability", "Accuracy on earlier tasks while later ones are learned.", drawing)


def add_matrices(section: Section, run: Record) -> None:
    rows, first = run.results["accuracy_matrix"], run.results["first_task"]
    matrix = 100 * np.array([row + [None] * (len(rows) - len(row)) for row in rows], dtype=float)
    drawing = heat_map(matrix, range(first, first + len(rows)), "Tested on task", "After task")
    section.figure("matrix", "Accuracy (%) on each task, after each task. A blank was not scored.", drawing)

    counts = run.confusion
    classes = list(dict.fromkeys([*map(str, run.results["classes"]), *(name for pair in counts for name in pair)]))
    side = min(len(classes), MOST_CELLS)
    cell_of = {name: number * side // len(classes) for number, name in enumerate(classes)}
    cells = np.zeros((side, side))
    for (true, predicted), count in counts.items():
        cells[cell_of[true], cell_of[predicted]] += count
    shares = 100 * cells / cells.sum(1, keepdims=True).clip(min=1)
    caption, names = "Final confusion, in % of each true class.", classes if side <= MOST_LABELS else None
    caption += "" if names else " Classes are numbered as they were learned."
    caption += f" Neighbours are pooled into {side} groups." if side < len(classes) else ""
    drawing = heat_map(shares, names or range(1, len(classes) + 1), "Predicted class", "True class")
    section.figure("confusion", caption, drawing)

    if mistakes := most_confused(counts):
        pairs = [[pair.true, pair.predicted, pair.rows, percent(pair.share)] for pair in mistakes]
        header = ["True class", "Taken for", "Rows", "Of the true class"]
        section.table("most-confused", "The most confused pairs", Table(header, pairs))
