"""Weights & Biases. It never prompts, and no failure of it ends a run."""

import os
import shlex
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from gr_framework.config.resolution import Wandb
from gr_framework.console import is_first_process, say, warn

PATIENCE = 20  # seconds to wait for the server, at the start and at the end
MOST_TABLE_ROWS = 10_000  # W&B's own limit


class Tracker:
    def __init__(self, options: Wandb, folder: Path, config: Mapping[str, Any], job: str = "train") -> None:
        self.run: Any = None
        self.defined: set[str] = set()
        mode = os.environ.get("WANDB_MODE", "auto") if options.mode == "auto" else options.mode
        if mode == "disabled" or not is_first_process():
            return
        with self._guarded():
            import wandb

            self.wandb = wandb
            if (mode := self._settled(mode)) == "disabled":
                return
            details: dict[str, Any] = self._placement(options) | {
                "name": options.name or folder.resolve().name,
                "job_type": job,
                "dir": folder,
                "config": dict(config),
                "reinit": "create_new",
                "settings": wandb.Settings(
                    silent=True, console="off", disable_git=True, init_timeout=PATIENCE, finish_timeout=PATIENCE
                ),
            }
            try:
                self.run = wandb.init(mode="online" if mode == "online" else "offline", **details)
            except wandb.Error as error:
                warn(f"W&B did not answer, so this run is logged offline: {error}")
                self.run = wandb.init(mode="offline", **details)
            if self.run.offline:
                say(f"W&B is offline. To upload this run: wandb sync {shlex.quote(str(Path(self.run.dir).parent))}")
            else:
                say(f"W&B: {self.run.url}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self.run:
            with self._guarded():
                self.run.finish(exit_code=int(failure is not None))

    def log(self, values: Mapping[str, Any], images: Mapping[str, Path] | None = None) -> None:
        """Values logged with a `PHASE/step` are plotted against it, and all others against the task."""
        if self.run:
            with self._guarded():
                # By name, since W&B picks at random among patterns that overlap.
                axis = next((key for key in values if key.endswith("/step")), "task")
                for key in values.keys() - self.defined - {axis, "task"}:
                    self.run.define_metric(key, step_metric=axis)
                    self.defined.add(key)
                self.run.log({**values, **{key: self.wandb.Image(str(path)) for key, path in (images or {}).items()}})

    def log_table(self, name: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        if self.run:
            with self._guarded():
                self.run.log({name: self.wandb.Table(columns=list(header), data=list(rows), allow_mixed_types=True)})

    def log_results(self, results: Mapping[str, Any], confusion: Sequence[Sequence[Any]]) -> None:
        """A run's closing figures and both matrices. `confusion` has rows of true class, predicted class and count."""
        if not self.run:
            return
        numbers = {key: value for key, value in results.items() if isinstance(value, int | float)}
        matrix = results["accuracy_matrix"]
        tasks = range(results["first_task"], results["first_task"] + len(matrix))
        rows = [[task, *row, *[None] * (len(matrix) - len(row))] for task, row in zip(tasks, matrix, strict=True)]
        self.log_table("accuracy_matrix", ["after task", *(f"task {task}" for task in tasks)], rows)
        with self._guarded():
            # The chart of `wandb.plot.confusion_matrix`, which would want every test row and send every empty cell.
            columns = ["Actual", "Predicted", "nPredictions"]
            counts = self.wandb.Table(columns, sorted(map(list, confusion), key=lambda row: -row[2])[:MOST_TABLE_ROWS])
            fields, title = {column: column for column in columns}, {"title": "Final confusion"}
            self.run.log({"confusion": self.wandb.plot_table("wandb/confusion_matrix/v1", counts, fields, title)})
            self.run.summary.update({key: results[key] for key in ("scenario", "scored_on")})
        self.log({"task": tasks[-1], **numbers})

    def _settled(self, mode: str) -> str:
        """Online, offline or disabled. `auto` follows the caller's open run, or else W&B's own setting."""
        caller = self.wandb.run
        if mode == "auto":
            mode = (caller or self.wandb.setup()).settings.mode
        if mode in ("disabled", "offline", "dryrun"):
            return mode.replace("dryrun", "offline")
        if caller:  # `login` answers False while a run is open
            return "offline" if caller.offline or caller.disabled else "online"
        return "online" if self.wandb.login(prompt=False, verify=False) else "offline"

    def _placement(self, options: Wandb) -> dict[str, Any]:
        """Where the run goes: as asked, or else beside the caller's open run."""
        default: dict[str, Any] = {"project": os.environ.get("WANDB_PROJECT", "gr-framework")}
        if caller := self.wandb.run:
            default = {"project": caller.project, "entity": caller.entity or None, "group": caller.group or None}
            default["id"] = uuid.uuid4().hex[:8]  # in a sweep, the environment holds the caller's
        return default | options.model_dump(include={"project", "entity", "group"}, exclude_none=True)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"W&B failed, so the run goes on without it: {type(error).__name__}: {error}")
            broken, self.run = self.run, None
            with suppress(Exception):  # left open, it would be handed to the caller's next `wandb.init`
                broken.finish(exit_code=1)
