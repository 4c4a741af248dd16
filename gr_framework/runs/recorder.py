"""The monitor of a run: progress bars, metrics.jsonl, W&B and snapshots."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from torch import Tensor

from gr_framework.console import is_first_process
from gr_framework.data.dataset import Split
from gr_framework.data.stream import Stream
from gr_framework.evaluation.accuracy import accuracy, class_scores, confusion
from gr_framework.runs.folder import RunFolder, Snapshots
from gr_framework.runs.tracking import Tracker
from gr_framework.scholar.scholar import Scholar
from gr_framework.training.monitor import Progress


class Recorder(Progress):
    def __init__(self, folder: RunFolder, tracker: Tracker, scholar: Scholar, stream: Stream) -> None:
        """For the task that `scholar` learns next."""
        self.task = task = scholar.syllabus.tasks + 1
        super().__init__(f"task {task} ")
        self.folder, self.tracker, self.scholar, self.stream = folder, tracker, scholar, stream
        self.snapshots = Snapshots(folder.path, task, folder.setup.config.run.snapshot_seconds)
        self.mix: dict[str, float] = {}
        self.alive: dict[str, bool] = {}  # whether each loss term has been other than zero
        # From the log, so that a resumed run counts on.
        earlier = (item for row in self._logged() if row["task"] < task for item in row.items())
        self.steps_before: dict[str, int] = {key: step for key, step in earlier if key.endswith("/step")}
        self.last_step: dict[str, int] = {}

    def on_mix(self, rows: Mapping[str, int], replay_weight: float) -> None:
        self.mix = {**rows, "replay_weight": replay_weight}

    def on_step(self, phase: str, step: int, steps: int) -> None:
        axis = f"{phase}/step"
        if step <= self.last_step.get(axis, 0):  # the phase has come a second time in this task
            self.steps_before[axis] = self.steps_before.get(axis, 0) + self.last_step[axis]
        self.last_step[axis] = step
        interval = self.folder.setup.config.run.eval_every
        if interval and phase == "solver" and (step % interval == 0 or step == steps) and is_first_process():
            tests = enumerate(self._tests, self.folder.setup.first_task)
            *old, new = (class_scores(confusion(self.scholar, test, task)) for task, test in tests)
            self._log_step(phase, step, {"within/old": accuracy(*old), "within/new": accuracy(new)})

    def on_losses(self, phase: str, step: int, steps: int, losses: Mapping[str, float]) -> None:
        if not is_first_process():
            return
        terms = {f"{phase}/{name}": value for name, value in losses.items()}
        self.alive |= {name: self.alive.get(name, False) or value != 0 for name, value in terms.items()}
        self._log_step(phase, step, terms)
        super().on_losses(phase, step, steps, losses)

    def on_state(self, phase: str, state: Mapping[str, Tensor], finished: bool) -> None:
        self.snapshots.remember(phase, state, finished)

    def recall(self, phase: str) -> Mapping[str, Tensor]:
        return self.snapshots.recall(phase)

    def log(self, values: Mapping[str, Any]) -> None:
        self.folder.log({"task": self.task, **values})
        self.tracker.log({"task": self.task, **values})

    def within_task(self) -> list[dict[str, Any]]:
        """The accuracies that --eval-every took in this task, also before any interruption."""
        rows = {row["solver/step"]: row for row in self._logged() if row["task"] == self.task and "within/new" in row}
        return [{"step": step, "old": row["within/old"], "new": row["within/new"]} for step, row in rows.items()]

    @cached_property
    def _tests(self) -> list[Split]:
        return [self.stream.test(index) for index in range(self.task + 1 - self.folder.setup.first_task)]

    def _log_step(self, phase: str, step: int, values: Mapping[str, Any]) -> None:
        """Steps are counted over the whole run, whose tasks may differ in length."""
        axis = f"{phase}/step"
        self.log({axis: self.steps_before.get(axis, 0) + step, **values})

    def _logged(self) -> Iterator[dict[str, Any]]:
        log = self.folder.path / "metrics.jsonl"
        return map(json.loads, log.read_bytes().splitlines() if log.exists() and is_first_process() else [])
