"""The report of a study: its configurations side by side."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from gr_framework.console import percent
from gr_framework.errors import ScholarError
from gr_framework.files import read_json, write_atomically
from gr_framework.reports.figures import curves
from gr_framework.reports.page import Section, write_page
from gr_framework.reports.quality import TITLES, caption, final_rows, means, quality_table
from gr_framework.reports.run import accuracy_curve, add_matrices, add_quality_figures, sample_table
from gr_framework.reports.tables import Table, mean_and_sd, plus_minus

# key in results.json: (title, scale, digits)
COLUMNS = {
    "final_accuracy": ("Final accuracy (%)", 100, 2),
    "average_incremental_accuracy": ("Average incremental (%)", 100, 2),
    "forgetting": ("Forgetting (points)", 100, 2),
    "seconds": ("Seconds", 1, 0),
    "generator_bytes": ("Generator (MB)", 1e-6, 2),
    "stored_real_samples": ("Real samples kept", 1, 0),
}


@dataclass(frozen=True)
class Arm:
    """One configuration, with its finished runs."""

    label: str
    role: str  # "method", "fine-tuning", "joint" or "buffer"
    runs: list[Path]
    results: list[dict[str, Any]]
    quality: list[dict[str, Any]]
    failed: int

    def values(self, key: str) -> list[float | None]:
        return [results[key] for results in self.results]

    @property
    def accuracy(self) -> float:
        return fmean(value or 0 for value in self.values("final_accuracy"))

    @property
    def final_quality(self) -> dict[str, float]:
        return means(row for quality in self.quality for row in final_rows(quality))


def write_study_report(study: Path) -> tuple[Table, str]:
    """Write summary.csv and report.html. Returns the main table and the finding."""
    record = read_json(study / "study.json")
    everything = [_read_arm(study, arm) for arm in record["arms"]]
    arms = [arm for arm in everything if arm.results]
    write_atomically(study / "summary.csv", _summary(everything).to_csv())
    table = Table(
        ["Configuration", "Seeds", *(title for title, _, _ in COLUMNS.values())],
        [
            [
                arm.label,
                len(arm.results),
                *(_cell(arm.values(key), scale, digits) for key, (_, scale, digits) in COLUMNS.items()),
            ]
            for arm in everything
        ],
    )
    accuracy = Section(
        study, "Accuracy", "Mean ± standard deviation over seeds. A buffer keeps real rows in its generator's bytes."
    )
    accuracy.table("accuracy", table)
    for name, text, left_out in (
        ("accuracy", "Accuracy on all classes so far. Bands are one standard deviation.", ("buffer",)),
        ("accuracy-detail", "The same without fine-tuning.", ("buffer", "fine-tuning")),
    ):
        shown = [arm for arm in arms if arm.role not in left_out]
        methods, guides = (
            {a.label: accuracy_curve(a.results) for a in shown if (a.role == "method") == m} for m in (True, False)
        )
        accuracy.figure(name, text, curves(methods, "After task", "Accuracy (%)", guides))
    sections = [accuracy]
    if scored := [arm for arm in arms if arm.quality]:
        example = scored[0].quality[0]
        sections.append(
            Section(
                study, "Replay quality", f"After the last task, as means over classes and seeds. {caption(example)}"
            )
        )
        sections[-1].table(
            "quality", quality_table("Configuration", [(arm.label, arm.final_quality) for arm in scored], example)
        )
        add_quality_figures(sections[-1], {arm.label: arm.quality for arm in scored})
    for arm in arms:
        if arm.role == "method":
            samples = sample_table(arm.runs[0])
            sections.append(
                Section(study, arm.label, "Its first seed.", folded=True, tables=[samples] if samples else [])
            )
            add_matrices(sections[-1], arm.runs[0], arm.results[0], f"{arm.runs[0].parent.name}-")
    warnings = [
        *record["failures"],
        *dict.fromkeys(f"{a.label}: {text}" for a in arms for r in a.results for text in r["warnings"]),
    ]
    finding = _finding(arms)
    write_page(study, title=f"Study {study.resolve().name}", finding=finding, warnings=warnings, sections=sections)
    return table, finding


def _read_arm(study: Path, arm: dict[str, Any]) -> Arm:
    folders = [study / run for run in arm["runs"]]
    if not all(folder.resolve().is_relative_to(study.resolve()) for folder in folders):
        raise ScholarError(f"{study / 'study.json'} names a run outside the study")
    runs = [run for run in folders if (run / "results.json").exists()]
    quality = [read_json(run / "quality.json") for run in runs if (run / "quality.json").exists()]
    return Arm(
        arm["label"],
        arm["role"],
        runs,
        [read_json(run / "results.json") for run in runs],
        quality,
        len(folders) - len(runs),
    )


def _summary(arms: list[Arm]) -> Table:
    header = [
        "configuration",
        "role",
        "seeds",
        "failed",
        *(f"{key}{part}" for key in COLUMNS for part in ("", "_sd")),
        *TITLES,
    ]
    rows = [
        [arm.label, arm.role, len(arm.results), arm.failed]
        + [value for key in COLUMNS for value in mean_and_sd(arm.values(key))]
        + [arm.final_quality.get(name) for name in TITLES]
        for arm in arms
    ]
    return Table(header, rows)


def _cell(values: list[float | None], scale: float, digits: int) -> str:
    return plus_minus(list(set(values)) if len(set(values)) == 1 else values, scale, digits)


def _finding(arms: list[Arm]) -> str:
    ranked = sorted(arms, key=lambda arm: -arm.accuracy)
    methods = [arm for arm in ranked if arm.role == "method"]
    if not methods:
        return "No configuration finished."
    text = f"The most accurate is {methods[0].label}, at {percent(methods[0].accuracy)}"
    if len(methods) > 1:
        text += f", ahead of {methods[1].label} at {percent(methods[1].accuracy)}"
    others = [
        f"{best.label} reaches {percent(best.accuracy)}"
        for role in ("buffer", "joint", "fine-tuning")
        if (best := next((arm for arm in ranked if arm.role == role), None))
    ]
    return f"{text}; {', '.join(others)}." if others else f"{text}."
