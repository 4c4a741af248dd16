"""The report of a study: its configurations side by side."""

from collections.abc import Sequence
from pathlib import Path

from gr_framework.files import read_json, write_atomically
from gr_framework.reports import causes
from gr_framework.reports.accuracy import accuracy_curve, add_matrices, add_stability
from gr_framework.reports.comparison import (
    Repeats,
    accuracy_table,
    by_problem,
    differences_table,
    finding,
    ranked,
    read_study,
    summary,
)
from gr_framework.reports.figures import curves, trade_off
from gr_framework.reports.page import Link, Section, write_page
from gr_framework.reports.quality import add_quality_figures, caption, quality_basis, quality_table
from gr_framework.reports.records import basis, components, data_name
from gr_framework.reports.samples import side_by_side
from gr_framework.reports.styles import COLOURS, Styles, line_styles
from gr_framework.reports.tables import Table

MOST_DRAWN = len(COLOURS)  # methods in a figure, and baselines of each kind
BASELINES = ("joint", "fine-tuning", "buffer")
COSTS = {
    "bytes": ("Carried from task to task (MB)", lambda run: (run["generator_bytes"] + run["addon_bytes"]) / 1e6),
    "time": ("Time for the whole run (s)", lambda run: run["seconds"]),
}


def write_study_report(study: Path) -> list[Repeats]:
    """Write summary.csv and report.html, and return what they are made from."""
    everything = read_study(study)
    rows = summary(everything)
    write_atomically(study / "summary.csv", Table(list(rows[0]), [list(row.values()) for row in rows]).to_csv())
    groups = by_problem(everything)
    finished = [group for group in groups if ranked(group)]
    sections = []
    for number, group in enumerate(finished, 1):
        for section in _sections(study, group, prefix=f"part-{number}-" if number > 1 else ""):
            section.title = f"Part {number}: {section.title}" if len(finished) > 1 else section.title
            sections.append(section)
    runs = [(c.label, run) for c in everything for run in c.runs]
    explained = [c for group in finished for c in ranked(group)[:MOST_DRAWN] if causes.measured(c.runs)]
    write_page(
        study,
        title=f"Study {study.resolve().name}",
        subject="; ".join(dict.fromkeys(f"{data_name(r.results)}, {r.results['scenario']}-IL" for _, r in runs)),
        findings=[finding(group) for group in groups],
        causes=[causes.largest_cause(c.label, causes.measured(c.runs)) for c in explained[:MOST_DRAWN]],
        warnings=[
            *read_json(study / "study.json")["failures"],
            *dict.fromkeys(f"{label}: {text}" for label, run in runs for text in run.results["warnings"]),
        ],
        sections=[*sections, _runs(study, everything)],
    )
    return everything


def _sections(study: Path, group: Sequence[Repeats], prefix: str) -> list[Section]:
    """For configurations that faced the same test."""
    best = {c.label for role in ("method", *BASELINES) for c in ranked(group, role)[:MOST_DRAWN]}
    drawn = [c for c in group if c.label in best]
    methods = [c for c in drawn if c.role == "method"]
    styles = line_styles([c.label for c in methods], [c.label for c in drawn if c.role != "method"])
    results = methods[0].runs[0].results

    note = "Mean ± standard deviation over seeds. A buffer keeps real rows in its generator's bytes."
    if any(run.audit for c in group for run in c.runs):
        note += " A leak is how well the best attack tells learned rows from unseen ones: 0.5 is chance."
    note += f" Figures show the {MOST_DRAWN} most accurate." if len(methods) < len(ranked(group)) else ""
    sections = [Section(study, "Accuracy", basis(results), note, prefix)]
    sections[-1].table("accuracy", "After the last task", accuracy_table(group))
    if (differences := differences_table(group)).rows:
        sections[-1].table("differences", f"Against {ranked(group)[0].label}, seed by seed", differences)
    _add_accuracy_figures(sections[-1], drawn, styles)

    if explained := {c.label: measured for c in group if (measured := causes.measured(c.runs))}:
        sections.append(Section(study, "Why it forgot", basis(results), causes.NOTE, prefix))
        causes.add_causes(sections[-1], explained, styles)
    if samples := side_by_side({c.label: c.runs[0].folder for c in methods}):
        sections.append(Section(study, "Samples", "", "Without conditions, columns are not classes.", prefix))
        sections[-1].figure("samples", "Each first seed's samples after the last task, above real images.", samples)
    if scored := [c for c in group if c.quality]:
        example = scored[0].quality[0]
        sections.append(Section(study, "Replay quality", quality_basis(results), caption(example), prefix))
        table = quality_table("Configuration", [(c.label, c.final_quality) for c in scored], example)
        sections[-1].table("quality", "After the last task", table)
        add_quality_figures(sections[-1], {c.label: c.quality for c in methods if c.quality}, styles)
    for c in methods:
        name = f"{c.runs[0].folder.parent.name}-"
        sections.append(Section(study, c.label, basis(results), "Its first seed.", name, folded=True))
        add_matrices(sections[-1], c.runs[0])
    return sections


def _add_accuracy_figures(section: Section, drawn: Sequence[Repeats], styles: Styles) -> None:
    lines = [c for c in drawn if c.role != "buffer"]
    close = [c for c in drawn if c.role != "fine-tuning"]  # which would flatten the rest
    figures = {"accuracy": ("Accuracy on all tasks so far. Bands are one standard deviation.", lines)}
    if len(close) < len(drawn):
        figures["accuracy-detail"] = "The same without fine-tuning.", [c for c in close if c.role != "buffer"]
    for name, (text, shown) in figures.items():
        series = {c.label: accuracy_curve(c.runs) for c in shown}
        section.figure(name, text, curves(series, styles, "After task", "Accuracy (%)"))

    for name, (title, cost_of) in COSTS.items():
        points = {
            c.label: [(cost_of(r.results), 100 * (r.results["final_accuracy"] or 0)) for r in c.runs] for c in close
        }
        if points := {label: pairs for label, pairs in points.items() if all(cost for cost, _ in pairs)}:
            text = f"Final accuracy against {name}. Bars are one standard deviation."
            section.figure(f"accuracy-against-{name}", text, trade_off(points, styles, title, "Final accuracy (%)"))
    add_stability(section, {c.label: c.runs for c in close if c.role != "buffer"}, styles)


def _runs(study: Path, everything: Sequence[Repeats]) -> Section:
    rows = [
        [c.label, components(c.runs[0].results)]
        + [Link(run.folder.name, run.folder.relative_to(study) / "report.html") for run in c.runs]
        for c in everything
        if c.runs
    ]
    table = Table(["Configuration", "Components", "Reports"], rows)
    return Section(study, "Runs", "", "Each run has a page of its own.", tables=[("", table)])
