"""The run folder: who may write to it, and what lets an interrupted run go on."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
from torch import Tensor

from gr_framework import registry
from gr_framework.config.settings import flatten
from gr_framework.console import is_first_process
from gr_framework.data.cache import content_key
from gr_framework.errors import ScholarError
from gr_framework.files import write_atomically, write_json
from gr_framework.runs.finished import LEDGER, History, read_checked
from gr_framework.runs.setup import Setup
from gr_framework.scholar.checkpoint import read_manifest, saved_tasks
from gr_framework.scholar.door import RELEASE
from gr_framework.scholar.storage import read_file, storable

FORMAT = 2
# These change where and how a run is watched, not what it learns. The data and the parent count by their content.
INCIDENTAL = ("device", "cache", "show_samples", "show_real", "snapshot_seconds", "preset", "new_rows")
BY_CONTENT = ("data", "classes", "from", "after_task")


def identity(setup: Setup) -> dict[str, Any]:
    """What must be the same for a run to be the same run."""
    config = setup.config
    settings = flatten(config.to_dict()).items()
    kept = {
        key: value for key, value in settings if key not in INCIDENTAL + BY_CONTENT and not key.startswith("wandb.")
    }
    for kind, name in config.run.components:
        if code := config.code_key(kind, name):
            kept[f"code of {name}" if name not in config.objects else f"code or weights of {name}"] = code
    return kept | {"data or parent": setup.fingerprint}


def identity_key(setup: Setup, without: Sequence[str] = ()) -> str:
    """`identity` as a hash, for the name of a folder."""
    return content_key([{key: value for key, value in identity(setup).items() if key not in without}])


def default_folder(setup: Setup) -> Path:
    """Named by its configuration, so that the same command finds it again."""
    run = setup.config.run
    if run.epsilon and any(source.startswith("<") for source in run.sources):
        raise ScholarError("a private run knows its data only by name, and data in memory have none; give `out`")
    data = re.sub(r"[^\w.-]+", "-", Path(run.sources[0]).stem).strip("-")
    method = "-".join(registry.section_of(name) for name in (run.generator or "none", *run.addons))
    return Path("runs", f"{data}-{method}-{identity_key(setup)[:8]}")


class RunFolder:
    def __init__(self, path: Path, setup: Setup) -> None:
        self.path, self.setup = path, setup
        self.history: list[dict[str, Any]] = []  # one evaluation for each finished task
        self._header: dict[str, Any] = {"format": FORMAT, "identity": identity(setup)}

    def inspect(self) -> None:
        """Refuse a folder that is not this run's, or is damaged, and read how far the run has come."""
        if self.setup.parent and self.path.resolve().is_relative_to(self.setup.parent.folder):
            raise ScholarError(f"--out {self.path} is inside the --from run, which is never modified; choose another")
        if not (path := self.path / "history.json").exists():
            if self.path.is_file() or any(not child.name.startswith(".") for child in self.path.glob("*")):
                raise ScholarError(f"{self.path} is not empty and holds no run; choose another --out")
            return
        saved = read_checked(path, History)
        for key, value in self._header["identity"].items():
            if (before := saved.identity.get(key, None if key == "epsilon" else value)) != value:
                change = f"other {key}" if " " in key else f"{key}={before}, not {value}"
                raise ScholarError(f"{self.path} holds a run with another config ({change}); choose another --out")
        self._header = saved.model_dump(exclude={"tasks"}, exclude_unset=True)
        checkpointed = max(saved_tasks(self.path), default=0)
        self.history = [entry.model_dump() for entry in saved.tasks if entry.task <= checkpointed]
        if checkpointed not in (0, *(entry["task"] for entry in self.history)):
            raise ScholarError(f"{path} is damaged (it lacks task {checkpointed}); restore it from a copy")
        lost = [entry.task for entry in saved.tasks if entry.task > checkpointed]
        if self.setup.config.run.epsilon and lost and not Snapshots(self.path, lost[0], 0).recall(RELEASE):
            raise ScholarError(
                f"{self.path} has lost the checkpoint of task {lost[0]}, and new noise for the same rows would weaken "
                "the guarantee; restore it from a copy, or delete the run and every copy of it"
            )

    def verify_checkpoints(self) -> None:
        """Name any damaged file. One that several tasks share is read once."""
        manifests = [read_manifest(self.path, task) for task in saved_tasks(self.path)]
        for name, digest in {file for manifest in manifests for part in manifest.parts for file in part.files}:
            read_file(self.path / name, digest)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs, and write the configuration and the record of its rows."""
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
            finished = len(self.history)
            self.inspect()  # again, now that nobody else can change it
            if len(self.history) != finished:
                raise ScholarError(f"another process has just trained in {self.path}; repeat the command")
            for leftover in self.path.rglob(".*.partial"):
                leftover.unlink()
            self.write_history()
            if "format" in self._header:  # a run of format 1 stays one
                setup = self.setup
                write_atomically(self.path / "config.yaml", setup.config.to_yaml())
                ledger = setup.update.ledger.extended(setup.stream, setup.first_task, setup.learns_hold_out)
                if not setup.config.run.epsilon:  # its hashes would tell whether a row was learned
                    write_json(self.path / LEDGER, ledger.model_dump(exclude_defaults=True))
            metrics = self.path / "metrics.jsonl"
            if metrics.exists():  # a kill may have cut the last line short
                write_atomically(metrics, b"".join(metrics.read_bytes().rpartition(b"\n")[:2]))
            yield

    def write_history(self) -> None:
        write_json(self.path / "history.json", self._header | {"tasks": self.history}, compact=True)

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
        due = time.monotonic() - self.written >= self.seconds or phase == RELEASE  # whose noise can't be drawn again
        if is_first_process() and (due or finished):
            self.state |= storable({f"{phase}/{key}": tensor for key, tensor in state.items()})
            if due:
                write_atomically(self.path, safetensors.torch.save(self.state))
                self.written = time.monotonic()

    def discard(self) -> None:
        for path in self.path.parent.glob("unfinished-task-*.safetensors"):
            path.unlink()
