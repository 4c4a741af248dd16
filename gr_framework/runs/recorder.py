"""The monitor of a run: progress bars, metrics.jsonl, W&B and snapshots."""

import json
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from tqdm import tqdm

from gr_framework.console import is_first_process
from gr_framework.runs.folder import RunFolder, Snapshots
from gr_framework.runs.tracking import Tracker
from gr_framework.training.monitor import Monitor


class Progress(Monitor):
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.bar: tqdm | None = None

    def on_losses(self, phase: str, step: int, steps: int, losses: Mapping[str, float]) -> None:
        if not is_first_process():
            return
        if self.bar is None:
            self.bar = tqdm(desc=self.prefix + phase, total=steps, initial=step, leave=False, disable=None)
        self.bar.set_postfix(losses, refresh=False)
        self.bar.update(step - self.bar.n)
        if step == steps:
            self.bar.close()
            self.bar = None


class Recorder(Progress):
    def __init__(self, folder: RunFolder, tracker: Tracker, task: int) -> None:
        super().__init__(f"task {task} ")
        self.folder, self.tracker, self.task = folder, tracker, task
        self.snapshots = Snapshots(folder.path, task, folder.setup.config.run.snapshot_seconds)
        self.mix: dict[str, float] = {}
        self.alive: dict[str, bool] = {}  # whether each loss term has been other than zero
        self.steps_before = _steps_logged(folder, before=task)
        self.last_step: dict[str, int] = {}

    def on_mix(self, rows: Mapping[str, int], replay_weight: float) -> None:
        self.mix = {**rows, "replay_weight": replay_weight}

    def on_losses(self, phase: str, step: int, steps: int, losses: Mapping[str, float]) -> None:
        if not is_first_process():
            return
        terms = {f"{phase}/{name}": value for name, value in losses.items()}
        self.alive |= {name: self.alive.get(name, False) or value != 0 for name, value in terms.items()}
        self.log({f"{phase}/step": self._total_step(phase, step), **terms})
        super().on_losses(phase, step, steps, losses)

    def on_state(self, phase: str, state: Mapping[str, Tensor], finished: bool) -> None:
        self.snapshots.remember(phase, state, finished)

    def recall(self, phase: str) -> Mapping[str, Tensor]:
        return self.snapshots.recall(phase)

    def log(self, values: Mapping[str, Any]) -> None:
        self.folder.log({"task": self.task, **values})
        self.tracker.log({"task": self.task, **values})

    def _total_step(self, phase: str, step: int) -> int:
        """The step, counted over the whole run. Tasks differ in length, and a phase may come twice in one."""
        axis = f"{phase}/step"
        if step <= self.last_step.get(axis, 0):
            self.steps_before[axis] = self.steps_before.get(axis, 0) + self.last_step[axis]
        self.last_step[axis] = step
        return self.steps_before.get(axis, 0) + step


def _steps_logged(folder: RunFolder, before: int) -> dict[str, int]:
    """Each phase's last step in earlier tasks. It comes from the log, so that a resumed run counts on."""
    log = folder.path / "metrics.jsonl"
    rows = map(json.loads, log.read_bytes().splitlines() if log.exists() and is_first_process() else [])
    return {key: value for row in rows if row["task"] < before for key, value in row.items() if key.endswith("/step")}
