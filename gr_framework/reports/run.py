"""The report of one run, and the parts of it that a study's report reuses."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gr_framework.console import percent
from gr_framework.files import read_json, write_atomically
from gr_framework.reports.figures import curves, heat_map, scatter
from gr_framework.reports.grids import SHOWN, column_strip
from gr_framework.reports.page import Picture, Section, write_page
from gr_framework.reports.quality import TITLES, caption, final_rows, means_by, quality_table
from gr_framework.reports.summary import TASK_HEADER, finding, task_rows
from gr_framework.reports.tables import Table
from gr_framework.scholar.checkpoint import read_manifest

Json = Mapping[str, Any]


def write_run_report(run: Path, results: Json) -> None:
    accuracy = Section(run, "Accuracy")
    accuracy.table("summary", _summary(results))
    accuracy.table("tasks", Table(TASK_HEADER, task_rows(results)))
    first, matrix = results["first_task"], results["accuracy_matrix"]
    courses = {
        f"task {first + task}": {first + t: [100 * row[task]] for t, row in enumerate(matrix) if t >= task}
        for task in range(len(matrix))
        if matrix[-1][task] is not None
    }
    overall = {"all so far": accuracy_curve([results])}
    accuracy.figure(
        "accuracy",
        "Accuracy on each task as later ones are learned.",
        curves(courses, "After task", "Accuracy (%)", overall),
    )
    add_matrices(accuracy, run, results)
    sections = [accuracy]
    if samples := sample_table(run):
        note = "Each position keeps its latent from task to task. Without conditions, rows are not classes."
        sections.append(Section(run, "Samples", note, tables=[samples]))
    if (run / "quality.json").exists():
        sections.append(_quality(run, read_json(run / "quality.json")))
    write_page(
        run,
        title=f"Run {run.resolve().name}",
        finding=finding(results),
        warnings=results["warnings"],
        sections=sections,
    )


def accuracy_curve(seeds: Sequence[Json]) -> dict[int, list[float]]:
    after = enumerate(zip(*(results["incremental_accuracy"] for results in seeds), strict=True), seeds[0]["first_task"])
    return {task: [100 * value for value in values] for task, values in after if None not in values}


def add_matrices(section: Section, run: Path, results: Json, prefix: str = "") -> None:
    rows = results["accuracy_matrix"]
    matrix = 100 * np.array([row + [None] * (len(rows) - len(row)) for row in rows], dtype=float)
    tasks = range(results["first_task"], results["first_task"] + len(rows))
    section.figure(
        f"{prefix}matrix",
        "Accuracy (%) on each task, after each task.",
        heat_map(matrix, tasks, tasks, "Tested on task", "After task"),
    )
    index = {name: number for number, name in enumerate(dict.fromkeys(map(str, results["classes"])))}
    counts = np.zeros((len(index), len(index)))
    for true, predicted, count in read_json(run / "history.json")["tasks"][-1]["confusion"]:
        counts[index[true], index[predicted]] = count
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    drawing = heat_map(shares, list(index), list(index), "Predicted class", "True class")
    section.figure(f"{prefix}confusion", "Final confusion, in % of each true class.", drawing)


def sample_table(run: Path) -> Table | None:
    """Classes down, tasks across: at most 20 and 5 of them, evenly spaced."""
    pictures = {int(path.stem[5:]): path for path in sorted(run.glob("samples/task-[0-9][0-9][0-9].png"))}
    if not pictures:
        return None
    conditions = read_manifest(run).conditions
    columns = {
        f"After task {task}": (pictures[task], sum(c.task < task for c in conditions))
        for task in _thinned(list(pictures), 5)
    }
    if (real := run / "samples" / "real.png").exists():
        columns = {"Real": (real, len(conditions))} | columns
    rows = [
        [
            conditions[number].label,
            *(
                Picture(column_strip(path, number, count, SHOWN, 4), f"{conditions[number].label}: {title}")
                if number < count
                else ""
                for title, (path, count) in columns.items()
            ),
        ]
        for number in _thinned(range(len(conditions)), 20)
    ]
    return Table(["Class", *columns], rows)


def add_quality_figures(section: Section, groups: Mapping[str, Sequence[Json]]) -> None:
    """`groups` has, for each name, one quality.json per seed."""
    # Each age has its own classes, so its floor is theirs.
    example = next(iter(groups.values()))[0]
    floors = {row["condition"]: row for row in example["floor"]}
    floor = means_by("age", [{**floors[row["condition"]], "age": row["age"]} for row in example["rows"]])
    for name, title in (
        ("frechet", "Fréchet distance (judge features)"),
        ("recall", "Recall"),
        ("lpips_drift", "LPIPS drift"),
    ):
        series: dict[str, dict[int, list[float]]] = {}
        for label, seeds in groups.items():
            for quality in seeds:
                for age, scores in means_by("age", quality["rows"]).items():
                    if name in scores:
                        series.setdefault(label, {}).setdefault(age, []).append(scores[name])
        if series:
            real = {age: [scores[name]] for age, scores in floor.items() if name in scores}
            guides = {"real rows": real} if real else {}
            text = f"{title} against class age, as the mean over classes of that age."
            section.figure(f"{name}-by-age", text, curves(series, "Class age (tasks)", title, guides))
    points = {
        label: [
            (100 * row["train_on_generated"], 100 * row["retained"])
            for quality in seeds
            for row in final_rows(quality)
            if row["age"] and row["retained"] is not None and "train_on_generated" in row
        ]
        for label, seeds in groups.items()
    }
    drawing = scatter(points, "Accuracy of a classifier trained on samples (%)", "Accuracy that the solver retains (%)")
    section.figure(
        "quality-against-retention",
        "Replay quality against retained accuracy: one point per old class and seed.",
        drawing,
    )


def _quality(run: Path, quality: Json) -> Section:
    section = Section(run, "Replay quality", caption(quality))
    section.table(
        "quality-by-task", quality_table("After task", list(means_by("task", quality["rows"]).items()), quality)
    )
    section.table(
        "quality-by-class", quality_table("Class, at the end", [(r["class"], r) for r in final_rows(quality)], quality)
    )
    add_quality_figures(section, {"generated": [quality]})
    header = ["task", "class", "age", *TITLES]
    everything = Table(header, [[row.get(name) for name in header] for row in quality["rows"]])
    write_atomically(run / "tables" / "quality.csv", everything.to_csv())
    return section


def _summary(results: Json) -> Table:
    shares = [percent(results[key]) for key in ("final_accuracy", "average_incremental_accuracy", "forgetting")]
    return Table(
        ["Final accuracy", "Average incremental", "Forgetting", "Seconds", "Generator (MB)", "Real samples kept"],
        [
            [
                *shares,
                f"{results['seconds']:.0f}",
                f"{results['generator_bytes'] / 1e6:.2f}",
                results["stored_real_samples"],
            ]
        ],
    )


def _thinned(items: Sequence[int], most: int) -> list[int]:
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]
