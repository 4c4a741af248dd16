"""The report of one run."""

from pathlib import Path

from gr_framework.console import percent
from gr_framework.files import write_atomically
from gr_framework.reports import causes
from gr_framework.reports.accuracy import accuracy_curve, add_matrices, add_stability
from gr_framework.reports.audit import AUDIT_BASIS, audit_finding, audit_note, audit_table
from gr_framework.reports.figures import curves
from gr_framework.reports.page import Section, write_page
from gr_framework.reports.quality import (
    TITLES,
    add_quality_figures,
    caption,
    final_rows,
    quality_basis,
    quality_table,
    table_by_task,
)
from gr_framework.reports.records import Json, Record, basis, components, data_name
from gr_framework.reports.samples import sample_table
from gr_framework.reports.styles import COLOURS, line_styles
from gr_framework.reports.summary import TASK_HEADER, finding, task_rows
from gr_framework.reports.tables import Table, thinned

NAME = "This run"


def write_run_report(run: Path, results: Json) -> None:
    record = Record(run, results)
    sections = [_accuracy(record)]
    if measured := causes.measured([record]):
        sections.append(Section(run, "Why it forgot", basis(results), causes.NOTE))
        causes.add_causes(sections[-1], {NAME: measured}, line_styles([NAME]))
    if samples := sample_table(run):
        note = "Each position keeps its latent from task to task. Without conditions, rows are not classes."
        sections.append(Section(run, "Samples", "", note, tables=[("", samples)]))
    if record.quality:
        sections.append(_quality(record, record.quality))
    if audit := record.audit:
        sections.append(Section(run, "What it leaks", AUDIT_BASIS, audit_note(audit)))
        sections[-1].table("audit", "Learned rows against unseen ones", audit_table(audit))
    write_page(
        run,
        title=f"Run {run.resolve().name}",
        subject=f"{data_name(results)}, {results['scenario']}-IL: {components(results)}.",
        findings=[finding(results), *filter(None, [results.get("privacy"), audit and audit_finding(audit)])],
        causes=[causes.largest_cause(NAME, measured)] if measured else [],
        warnings=results["warnings"],
        sections=sections,
    )


def _accuracy(run: Record) -> Section:
    results = run.results
    section = Section(run.folder, "Accuracy", basis(results))
    section.table("summary", "The whole run", _summary(results))
    section.table("tasks", "Each task", Table(TASK_HEADER, task_rows(results)))
    first, matrix = results["first_task"], results["accuracy_matrix"]
    scored = [task for task, value in enumerate(matrix[-1]) if value is not None]
    courses = {
        f"task {first + task}": {
            after: [100 * row[task]] for after, row in enumerate(matrix[task:], first + task) if row[task] is not None
        }
        for task in thinned(scored, len(COLOURS) + 2)
    }
    styles = line_styles(courses, ["all so far"])
    which = "each task" if len(courses) == len(scored) else f"{len(courses)} of the {len(scored)} tasks"
    drawing = curves({**courses, "all so far": accuracy_curve([run])}, styles, "After task", "Accuracy (%)")
    section.figure("accuracy", f"Accuracy on {which} as later ones are learned.", drawing)
    add_matrices(section, run)
    add_stability(section, {NAME: [run]}, line_styles([NAME]))
    return section


def _quality(run: Record, quality: Json) -> Section:
    section = Section(run.folder, "Replay quality", quality_basis(run.results), caption(quality))
    if run.results.get("hold_out_learned"):
        section.note += " The generator has learned the held-out rows too, which flatters “train on generated”."
    section.table("quality-by-task", "After each task", table_by_task(quality))
    by_class = quality_table("Class", [(row["class"], [row]) for row in final_rows(quality)], quality)
    section.table("quality-by-class", "Each class, at the end", by_class)
    add_quality_figures(section, {NAME: [quality]}, line_styles([NAME]))
    header = ["task", "class", "age", *TITLES]
    everything = Table(header, [[row.get(name) for name in header] for row in quality["rows"]])
    write_atomically(run.folder / "tables" / "quality.csv", everything.to_csv())
    return section


def _summary(results: Json) -> Table:
    cells = {
        "Final accuracy": percent(results["final_accuracy"]),
        "Average incremental": percent(results["average_incremental_accuracy"]),
        "Forgetting": percent(results["forgetting"]),
        "Seconds": f"{results['seconds']:.0f}",
        "Generator (MB)": f"{results['generator_bytes'] / 1e6:.2f}",
        "Real samples kept": results["stored_real_samples"],
        "Mean over tasks": percent(results["task_mean_accuracy"]),
        "Scenario": f"{results['scenario']}-IL",
        "Scored on": results["scored_on"],
    }
    return Table(list(cells), [list(cells.values())])
