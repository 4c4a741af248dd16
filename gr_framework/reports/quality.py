"""Replay quality, summed up for tables and figures."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from gr_framework.reports.tables import Table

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

Row = Mapping[str, Any]


def means(rows: Iterable[Row]) -> dict[str, float]:
    rows = list(rows)
    columns = {name: [row[name] for row in rows if row.get(name) is not None] for name in TITLES}
    return {name: fmean(values) for name, values in columns.items() if values}


def means_by(key: str, rows: Sequence[Row]) -> dict[int, dict[str, float]]:
    return {value: means(row for row in rows if row[key] == value) for value in sorted({row[key] for row in rows})}


def final_rows(quality: Row) -> list[Row]:
    return [row for row in quality["rows"] if row["task"] == quality["rows"][-1]["task"]]


def quality_table(first: str, named: Sequence[tuple[object, Row]], quality: Row) -> Table:
    """These rows of scores, and under them the floor that real rows set."""
    named = [*named, ("real rows (floor)", means(quality["floor"]))]
    shown = [name for name in TITLES if any(scores.get(name) is not None for _, scores in named)]
    cells = [[label, *(_cell(name, scores.get(name)) for name in shown)] for label, scores in named]
    return Table([first, *(TITLES[name] for name in shown)], cells)


def caption(quality: Row) -> str:
    return (
        f"Fréchet and kernel distance, precision and recall compare n rows a class with real training rows, in "
        f"{quality['feature_space']}. They are not FID or KID. The floor scores held-out real rows in the same way. "
        f"LPIPS: {quality['lpips']}."
    )


def _cell(name: str, value: float | None) -> str:
    return (
        "n/a"
        if value is None
        else f"{value:.0f}"
        if name == "n"
        else f"{value:.2f}"
        if name == "frechet"
        else f"{value:.3f}"
    )
