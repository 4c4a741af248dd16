"""A study's finished runs, and what they let one conclude."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from gr_framework.components.privacy import Privacy
from gr_framework.config.schema import DataOptions
from gr_framework.config.settings import read_config
from gr_framework.console import percent
from gr_framework.errors import ScholarError
from gr_framework.evaluation.statistics import CONFIDENCE, Interval, confidence_interval
from gr_framework.files import read_json
from gr_framework.reports.audit import LEAKS, leaks
from gr_framework.reports.quality import TITLES, final_rows, means
from gr_framework.reports.records import Json, Record, basis, read_results
from gr_framework.reports.tables import Table, mean_and_sd, plus_minus

# The settings that make up the test. Accuracies are comparable only where these agree.
PROBLEM = ("from", *(key for key in DataOptions.model_fields if key not in Privacy.model_fields))
FEWEST_ROWS = 6  # a sign test finds no lead of fewer test rows significant, however well the seeds agree
# key in results.json, or in LEAKS: (title, scale, digits)
COLUMNS = {
    "final_accuracy": ("Final accuracy (%)", 100, 2),
    **{key: (title, 1, 2) for key, (title, _) in LEAKS.items()},
    "task_mean_accuracy": ("Mean over tasks (%)", 100, 2),
    "average_incremental_accuracy": ("Average incremental (%)", 100, 2),
    "forgetting": ("Forgetting (points)", 100, 2),
    "forward_transfer": ("Forward transfer (points)", 100, 2),
    "stability_gap": ("Stability gap (points)", 100, 2),
    "seconds": ("Seconds", 1, 0),
    "generator_bytes": ("Generator (MB)", 1e-6, 2),
    "stored_real_samples": ("Real samples kept", 1, 0),
}


@dataclass(frozen=True)
class Repeats:
    """One configuration's finished runs. Runs in folders of the same name have the same seeds."""

    label: str
    role: str  # "method", "fine-tuning", "joint" or "buffer"
    runs: list[Record]
    failed: int
    problem: str

    def values(self, key: str) -> list[Any]:
        if key in LEAKS:
            return [leaks(run.audit)[key] if run.audit else None for run in self.runs]
        return [run.results.get(key) for run in self.runs]

    @property
    def accuracy(self) -> float:
        return fmean(value or 0 for value in self.values("final_accuracy"))

    @property
    def quality(self) -> list[Json]:
        return [run.quality for run in self.runs if run.quality]

    @property
    def final_quality(self) -> list[dict[str, float]]:
        return [means(final_rows(quality)) for quality in self.quality]

    def lead_over(self, other: "Repeats") -> Interval | None:
        """In final accuracy, over the seeds that both have finished."""
        ours, theirs = ({r.folder.name: r.results["final_accuracy"] or 0 for r in c.runs} for c in (self, other))
        differences = [ours[seeds] - theirs[seeds] for seeds in ours if seeds in theirs]
        return confidence_interval(differences) if differences else None

    def beats(self, other: "Repeats") -> bool:
        lead, test_rows = self.lead_over(other), sum(self.runs[0].confusion.values())
        return lead is not None and lead.above_zero and round(lead.mean * test_rows, 6) >= FEWEST_ROWS


def read_study(study: Path) -> list[Repeats]:
    everything = []
    for listed in read_json(study / "study.json")["arms"]:
        folders = [study / run for run in listed["runs"]]
        if not all(folder.resolve().is_relative_to(study.resolve()) for folder in folders):
            raise ScholarError(f"{study / 'study.json'} names a run outside the study")
        runs = [Record(run, read_results(run)) for run in folders if (run / "results.json").exists()]
        settings = read_config(folders[0].with_suffix(".yaml"))
        problem = repr([settings.get(key) for key in PROBLEM])
        everything.append(Repeats(listed["label"], listed["role"], runs, len(folders) - len(runs), problem))
    return everything


def by_problem(everything: Sequence[Repeats]) -> list[list[Repeats]]:
    """The groups within which accuracies can be compared."""
    groups = defaultdict(list)
    for repeats in everything:
        groups[repeats.problem].append(repeats)
    return list(groups.values())


def ranked(group: Sequence[Repeats], role: str = "method") -> list[Repeats]:
    return sorted((c for c in group if c.runs and c.role == role), key=lambda c: -c.accuracy)


def finding(group: Sequence[Repeats]) -> str:
    if not (methods := ranked(group)):
        return "No configuration finished."
    best, *rivals = methods
    text = f"{best.label} reaches {percent(best.accuracy)}"
    if level := [rival for rival in rivals if not best.beats(rival)]:
        lead = best.lead_over(level[0])
        text += f" and {level[0].label} {percent(level[0].accuracy)}"
        if lead and lead.margin is not None:
            text = f"No winner: {text}, a difference within noise ({_points(lead)} points)"
        else:
            text = f"No winner from one seed: {text}"
    elif rivals:
        text = f"The most accurate is {best.label}, at {percent(best.accuracy)}, "
        text += f"ahead of {rivals[0].label} by {_points(best.lead_over(rivals[0]))} points"
    baselines = [found[0] for role in ("buffer", "joint", "fine-tuning") if (found := ranked(group, role))]
    others = ", ".join(f"{baseline.label} reaches {percent(baseline.accuracy)}" for baseline in baselines)
    return f"{text}{'; ' * bool(others)}{others} ({basis(best.runs[0].results)})."


def accuracy_table(group: Sequence[Repeats]) -> Table:
    shown = {key: column for key, column in COLUMNS.items() if any(v is not None for c in group for v in c.values(key))}
    rows = [
        [c.label, len(c.runs), *(plus_minus(c.values(key), scale, digits) for key, (_, scale, digits) in shown.items())]
        for c in group
    ]
    return Table(["Configuration", "Seeds", *(title for title, _, _ in shown.values())], rows)


def differences_table(group: Sequence[Repeats]) -> Table:
    """Each configuration against the most accurate method."""
    best, rows = ranked(group)[0], []
    for other in group:
        if other is not best and (lead := other.lead_over(best)):
            verdict = "better" if other.beats(best) else "worse" if best.beats(other) else "within noise"
            rows.append([other.label, lead.size, _points(lead), "one seed" if lead.margin is None else verdict])
    return Table(["Configuration", "Pairs", f"Difference (points), ± {CONFIDENCE:.0%} interval", "Verdict"], rows)


def summary(everything: Sequence[Repeats]) -> list[dict[str, Any]]:
    """The rows of summary.csv."""
    best = {group[0].problem: methods[0] for group in by_problem(everything) if (methods := ranked(group))}
    rows = []
    for c in everything:
        row: dict[str, Any] = {"configuration": c.label, "role": c.role, "seeds": len(c.runs), "failed": c.failed}
        row |= {key: next(iter(c.values(key)), None) for key in ("scenario", "scored_on")}
        for key in COLUMNS:
            row[key], row[f"{key}_sd"] = mean_and_sd(c.values(key))
        lead = c.lead_over(best[c.problem]) if c.problem in best else None
        row["difference"], row["difference_margin"] = (lead.mean, lead.margin) if lead else (None, None)
        rows.append(row | dict.fromkeys(TITLES) | means(c.final_quality))
    return rows


def _points(lead: Interval | None) -> str:
    assert lead is not None
    return " ± ".join(f"{100 * value:.2f}" for value in (lead.mean, lead.margin) if value is not None)
