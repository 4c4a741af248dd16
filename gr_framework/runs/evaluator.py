"""Scoring every task so far after each one, for a run and for a loop of `learn` calls alike."""

import copy
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gr_framework import registry
from gr_framework.components.joined import members_of
from gr_framework.data.dataset import Split
from gr_framework.data.labels import Label, index_labels
from gr_framework.data.objects import by_columns, labelled
from gr_framework.errors import ScholarError
from gr_framework.evaluation.accuracy import accuracy, class_scores, confusion, gain_over_chance, summarise
from gr_framework.files import write_json
from gr_framework.reports.run import write_run_report
from gr_framework.runs.folder import FORMAT
from gr_framework.scholar.scholar import Scholar

History = list[dict[str, Any]]  # one entry for each finished task


class Evaluator:
    """Gives a loop of `learn` calls the accuracy matrix, the metrics and the report of a run.

    Call `add_task` after each task, with test rows that the scholar has not learned.
    `data` and `scored_on` name the data and their split in the results.
    """

    def __init__(self, scholar: Scholar, *, data: str = "own data", scored_on: str = "test") -> None:
        self.scholar, self.data, self.scored_on = scholar, data, scored_on
        self._tests: list[tuple[int, Split]] = []
        self._history: History = []
        self._previous: Scholar | None = None
        self._first_task, self._clock = scholar.syllabus.tasks + 1, time.monotonic()

    def add_task(self, x: Any, y: Any = None) -> float | None:
        """Score the latest task on these rows, and the earlier tasks on theirs. Returns the accuracy over all."""
        if self.scholar.syllabus.tasks < self._first_task + len(self._tests):
            raise ScholarError("the scholar has learned no task since the evaluator last looked; call `learn` first")
        x, y = labelled(by_columns(x, self.scholar.spec), y, part="test")
        test = self.scholar.syllabus.tasks, Split(self.scholar.encode(x), y)
        scores = score_tasks(self.scholar, [*self._tests, test])
        self._tests.append(test)
        if self._previous:  # forward transfer: the scholar as it was, on the task that it had not met
            self._history[-1]["next_task_gain"] = gain_over_chance(self._previous, test[1])
        if self.scholar.scenario == "domain":
            self._previous = twin_of(self.scholar)
        task, classes = self._first_task + len(self._history), index_labels(y, len(y))[0]
        add_entry(self._history, self.scholar, task, classes, self._clock, scores)
        self._clock = time.monotonic()
        return accuracy(*scores["scores"])

    @property
    def results(self) -> dict[str, Any]:
        """What a run writes to results.json."""
        if not self._history:
            raise ScholarError("there are no results yet; call `add_task` after each `learn`")
        return results_of(self.scholar, self._history, self.scored_on) | {"data": self.data}

    def report(self, folder: str | Path) -> Path:
        """Write results.json and the report with its figures and tables. Returns the path of report.html."""
        folder, results = Path(folder).expanduser(), self.results
        if (folder / "config.yaml").exists():
            raise ScholarError(f"{folder} holds a run, whose results would be lost; choose another folder")
        identity = {"solver": "given in Python"}  # so that no run takes this folder for its own
        write_json(folder / "history.json", {"format": FORMAT, "identity": identity, "tasks": self._history})
        write_run_report(folder, results)
        write_json(folder / "results.json", results)
        return folder / "report.html"


def twin_of(scholar: Scholar) -> Scholar:
    """A copy that shares the frozen encoder."""
    return copy.deepcopy(scholar, {id(scholar.encoder): scholar.encoder})


def score_tasks(scholar: Scholar, tests: Iterable[tuple[int, Split]]) -> dict[str, Any]:
    """Each class's score in each task, and the confusion over all. `tests` pairs each task's number with its rows."""
    counts = [confusion(scholar, test, number) for number, test in tests]
    pooled = sum(counts, Counter())
    return {"scores": list(map(class_scores, counts)), "confusion": [[*pair, rows] for pair, rows in pooled.items()]}


def add_entry(
    history: History, scholar: Scholar, task: int, classes: Sequence[Label], started: float, details: dict[str, Any]
) -> None:
    if history:
        history[-1].pop("confusion", None)  # only the latest is kept: it grows with the square of the classes
    addons = {name: value for addon in scholar.addons for name, value in addon.summary().items()}
    entry = {"task": task, "classes": list(classes), "addons": addons, "warnings": []}
    history.append(entry | details | {"seconds": time.monotonic() - started})


def results_of(scholar: Scholar, history: History, scored_on: str, few_shot: bool = False) -> dict[str, Any]:
    parts: dict[registry.Kind, Sequence[Any]] = {
        "encoder": members_of(scholar.encoder),
        "generator": [scholar.generator] if scholar.generator else [],
        "solver": [scholar.solver],
        "addon": scholar.addons,
    }
    guarantee = scholar.privacy.results if scholar.privacy else {}
    return summarise(history, few_shot) | {
        **guarantee,
        "scenario": scholar.scenario,
        "scored_on": scored_on,
        "classes": scholar.classes,
        "first_task": history[0]["task"],
        "task_classes": [entry["classes"] for entry in history],
        "components": {kind: [registry.name_of(kind, part) for part in own] for kind, own in parts.items() if own},
        "stored_real_samples": scholar.stored_real_samples,
        "generator_bytes": scholar.generator.stored_bytes if scholar.generator else 0,
        "addon_bytes": sum(addon.stored_bytes for addon in scholar.addons),
        "seconds": sum(entry["seconds"] for entry in history),
        "addons": history[-1]["addons"],
        "warnings": [warning for entry in history for warning in entry["warnings"]],
    }
