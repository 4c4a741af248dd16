"""Why a run fell short of joint training, in three measured parts. docs/quality.md explains them."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from gr_framework.evaluation.statistics import confidence_interval
from gr_framework.reports.figures import dots
from gr_framework.reports.page import Section
from gr_framework.reports.records import Json, Record
from gr_framework.reports.styles import Styles
from gr_framework.reports.tables import Table, plus_minus

# key in quality.json: (title, in a sentence)
PARTS = {
    "lacked": ("Lacked when new", "what its samples lacked when a class was new"),
    "lost": ("Lost since", "what its samples have lost since their class was new"),
    "solver": ("Solver", "what the solver loses even when it replays real rows"),
}
NOTE = (
    "The solver was trained again three times: jointly, replaying real rows, and replaying each class's samples as "
    "they were when it was new. The three parts add up to the distance from joint training. A negative part is a gain."
)


def measured(runs: Sequence[Record]) -> list[Json]:
    return [run.quality["causes"] for run in runs if run.quality and run.quality.get("causes")]


def largest_cause(name: str, seeds: Sequence[Json]) -> str:
    """One sentence."""
    points = {part: 100 * fmean(causes[part] for causes in seeds) for part in PARTS}
    distance = sum(points.values())
    if distance < 0.05:
        return f"{name} is at least as accurate as joint training."
    largest, second = sorted(points, key=points.__getitem__, reverse=True)[:2]
    lead = confidence_interval([causes[largest] - causes[second] for causes in seeds])
    doubt = ", from one seed" if lead.margin is None else "" if lead.above_zero else ", within noise of the next"
    return (
        f"{name} is {distance:.1f} points below joint training. "
        f"The largest part is {PARTS[largest][1]} ({points[largest]:.1f}{doubt})."
    )


def add_causes(section: Section, groups: Mapping[str, Sequence[Json]], styles: Styles) -> None:
    titles = [title for title, _ in PARTS.values()]
    points = {name: [[100 * c[part] for c in seeds] for part in PARTS] for name, seeds in groups.items()}
    rows = [
        [name, *(plus_minus([c[key] for c in seeds], 100, 2) for key in ("joint", "accuracy", *PARTS))]
        for name, seeds in groups.items()
    ]
    header = ["Configuration", "Joint training (%)", "Accuracy (%)", *titles]
    section.table("causes", "The distance from joint training, in points", Table(header, rows))
    drawing = dots({name: points[name] for name in styles if name in points}, styles, titles, "Points of accuracy")
    section.figure("causes", "The parts of the distance from joint training.", drawing)
