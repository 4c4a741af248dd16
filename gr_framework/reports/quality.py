"""Replay quality, summed up in tables and figures."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from gr_framework.reports.figures import curves, dots, scatter
from gr_framework.reports.page import Section
from gr_framework.reports.records import Json
from gr_framework.reports.styles import Styles
from gr_framework.reports.tables import Table, plus_minus

TITLES = {
    "n": "n",
    "retained": "Retained accuracy",
    "label_accuracy": "Label accuracy",
    "balance": "Balance",
    "train_on_generated": "Train on generated",
    "frechet": "Fréchet",
    "kernel": "Kernel",
    "precision": "Precision",
    "recall": "Recall",
    "nearest_training": "Nearest training row",
    "lpips_diversity": "LPIPS diversity",
    "lpips_drift": "LPIPS drift",
    "lpips_nearest": "LPIPS nearest",
}
DIGITS = {"n": 0, "frechet": 2}
BY_AGE = {"frechet": "Fréchet distance", "recall": "recall", "lpips_drift": "LPIPS"}
SHARES = ("label_accuracy", "train_on_generated", "precision", "recall")


def quality_basis(results: Json) -> str:
    return f"{results['scenario']}-IL, {results['scored_on']} data, mean over classes"


def means(rows: Iterable[Json]) -> dict[str, float]:
    rows = list(rows)
    columns = {name: [row[name] for row in rows if row.get(name) is not None] for name in TITLES}
    return {name: fmean(values) for name, values in columns.items() if values}


def means_by(key: str, rows: Iterable[Json]) -> dict[int, dict[str, float]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return {value: means(groups[value]) for value in sorted(groups)}


def final_rows(quality: Json) -> list[Json]:
    return [row for row in quality["rows"] if row["task"] == quality["rows"][-1]["task"]]


def changes_since_learned(rows: Sequence[Json]) -> list[Json]:
    """Each score less the same class's first. Raw scores by age would only compare early classes with late ones."""
    first: dict[int, Json] = {}
    changes: list[Json] = []
    for row in rows:
        start = first.setdefault(row["condition"], row)
        changed = {name: row[name] - start[name] for name in BY_AGE if name in row and name in start}
        changes.append({"age": row["age"], **changed})
    return changes


def quality_table(first: str, named: Sequence[tuple[object, Sequence[Json]]], quality: Json) -> Table:
    """For each name, the scores of its seeds; and under them the floor that real rows set."""
    named = [*named, ("real rows (floor)", [means(quality["floor"])])]
    shown = [name for name in TITLES if any(scores.get(name) is not None for _, seeds in named for scores in seeds)]
    cells = [
        [label, *(plus_minus([scores.get(name) for scores in seeds], 1, DIGITS.get(name, 3)) for name in shown)]
        for label, seeds in named
    ]
    return Table([first, *(TITLES[name] for name in shown)], cells)


def table_by_task(quality: Json) -> Table:
    return quality_table("After task", [(t, [m]) for t, m in means_by("task", quality["rows"]).items()], quality)


def caption(quality: Json) -> str:
    return (
        f"Fréchet and kernel distance, precision and recall compare n rows a class with real training rows, in "
        f"{quality['feature_space']}. They are not FID or KID. The floor scores held-out real rows in the same way. "
        f"LPIPS: {quality['lpips']}."
    )


def add_quality_figures(section: Section, groups: Mapping[str, Sequence[Json]], styles: Styles) -> None:
    """`groups` has, for each name, one quality.json per seed."""
    finals = {label: [means(final_rows(quality)) for quality in seeds] for label, seeds in groups.items()}
    if shares := [name for name in SHARES if all(name in scores for seeds in finals.values() for scores in seeds)]:
        values = {label: [[scores[name] for scores in seeds] for name in shares] for label, seeds in finals.items()}
        drawing = dots(values, styles, [TITLES[name].replace(" gen", "\ngen") for name in shares], "Score")
        section.figure("quality", "Replay quality after the last task. Bars are one standard deviation.", drawing)

    by_age = [(label, means_by("age", changes_since_learned(q["rows"]))) for label in groups for q in groups[label]]
    for name, title in BY_AGE.items():
        series: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for label, ages in by_age:
            for age in (age for age in ages if name in ages[age]):
                series[label][age].append(ages[age][name])
        if series:
            drawing = curves(series, styles, "Tasks since the class was learned", f"Change in {title}")
            section.figure(f"{name}-by-age", f"Each class's change in {title} since it was learned.", drawing)

    points = {
        label: [
            (100 * row["train_on_generated"], 100 * row["retained"])
            for quality in seeds
            for row in final_rows(quality)
            if row["age"] and row["retained"] is not None and "train_on_generated" in row
        ]
        for label, seeds in groups.items()
    }
    titles = "Accuracy of a classifier trained on samples (%)", "Accuracy that the solver retains (%)"
    text = "Replay quality against retained accuracy: one point per old class and seed."
    section.figure("quality-against-retention", text, scatter(points, styles, *titles))
