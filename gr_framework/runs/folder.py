"""The run folder: who may write to it, and what lets an interrupted run go on."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
from torch import Tensor

from gr_framework.config.settings import flatten
from gr_framework.console import is_first_process
from gr_framework.data.cache import content_key
from gr_framework.errors import ScholarError
from gr_framework.files import read_json, write_atomically, write_json
from gr_framework.registry import section_of
from gr_framework.runs.setup import Setup
from gr_framework.scholar.checkpoint import saved_tasks, storable

# These change where and how a run is watched, not what it learns. Data count by their content.
INCIDENTAL = ("wandb.", "device", "cache", "show_real", "snapshot_seconds", "preset", "data", "classes", "from")


def identity(setup: Setup) -> dict[str, Any]:
    """What must be the same for a run to be the same run."""
    settings = flatten(setup.config.to_dict())
    kept = {
        key: value for key, value in settings.items() if not key.startswith(INCIDENTAL[0]) and key not in INCIDENTAL
    }
    return kept | {"data or parent": setup.fingerprint}


def identity_key(setup: Setup, without: Sequence[str] = ()) -> str:
    """`identity` as a hash, for the name of a folder."""
    return content_key([{key: value for key, value in identity(setup).items() if key not in without}])


def default_folder(setup: Setup) -> Path:
    """Named by its configuration, so that the same command finds it again."""
    run = setup.config.run
    method = "-".join(section_of(name) for name in (run.generator or "none", *run.addons))
    return Path("runs", f"{Path(run.data).stem}-{method}-{identity_key(setup)[:8]}")


class RunFolder:
    def __init__(self, path: Path, setup: Setup) -> None:
        self.path, self.setup = path, setup
        self.history: list[dict[str, Any]] = []  # one evaluation for each finished task

    def inspect(self) -> None:
        """Refuse a folder that is not this run's, and read how far the run has come."""
        parent = self.setup.config.run.parent
        if parent and self.path.resolve().is_relative_to(parent):
            raise ScholarError(f"--out {self.path} is inside the --from run, which is never modified; choose another")
        if not (self.path / "history.json").exists():
            if self.path.is_file() or any(not child.name.startswith(".") for child in self.path.glob("*")):
                raise ScholarError(f"{self.path} is not empty and holds no run; choose another --out")
            return
        saved, wanted = read_json(self.path / "history.json"), identity(self.setup)
        for key, value in wanted.items():
            if (before := saved["identity"].get(key, value)) != value:
                change = "other data or another parent" if " " in key else f"{key}={before}, not {value}"
                raise ScholarError(f"{self.path} holds a run with another config ({change}); choose another --out")
        checkpointed = max(saved_tasks(self.path), default=0)
        self.history = [entry for entry in saved["tasks"] if entry["task"] <= checkpointed]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs, and write the configuration."""
        if not is_first_process():
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ScholarError(
                f"another process is training in {self.path}; wait for it, or choose another --out"
            ) from None
        with lock:
            self.inspect()  # again, now that nobody else can change it
            for leftover in self.path.rglob(".*.partial"):
                leftover.unlink()
            self.write_history()
            write_atomically(self.path / "config.yaml", self.setup.config.to_yaml())
            metrics = self.path / "metrics.jsonl"
            if metrics.exists():  # a kill may have cut the last line short
                write_atomically(metrics, b"".join(metrics.read_bytes().rpartition(b"\n")[:2]))
            yield

    def write_history(self) -> None:
        write_json(self.path / "history.json", {"identity": identity(self.setup), "tasks": self.history})

    def log(self, row: Mapping[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")


class Snapshots:
    """Training state within one task, written every so often while the task is unfinished."""

    def __init__(self, folder: Path, task: int, seconds: float) -> None:
        self.path, self.seconds = folder / f"unfinished-task-{task:03}.safetensors", seconds
        self.written = time.monotonic()
        try:
            self.state: dict[str, Tensor] = safetensors.torch.load(self.path.read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError):  # then the task starts over
            self.state = {}

    def recall(self, phase: str) -> dict[str, Tensor]:
        return {key.partition("/")[2]: value for key, value in self.state.items() if key.startswith(f"{phase}/")}

    def remember(self, phase: str, state: Mapping[str, Tensor], finished: bool) -> None:
        due = time.monotonic() - self.written >= self.seconds
        if is_first_process() and (due or finished):
            self.state |= storable({f"{phase}/{key}": tensor for key, tensor in state.items()})
            if due:
                write_atomically(self.path, safetensors.torch.save(self.state))
                self.written = time.monotonic()

    def discard(self) -> None:
        for path in self.path.parent.glob("unfinished-task-*.safetensors"):
            path.unlink()
