"""Checkpoints: a JSON manifest per task, which names one safetensors file per component.

Tensor files are named by their content and the manifest is written last. So an interrupted save
harms no earlier checkpoint, and a frozen encoder is stored once.
"""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Protocol

import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor, nn

from gr_framework import registry
from gr_framework.components.component import Component, State
from gr_framework.components.privacy import Privacy
from gr_framework.data.inputs import DataSpec
from gr_framework.data.syllabus import Condition, Syllabus
from gr_framework.errors import ScholarError
from gr_framework.files import read_json, write_atomically, write_json
from gr_framework.options import Replay, Scenario

FORMAT = 2


class Saveable(Protocol):
    """What a checkpoint needs of a scholar."""

    seed: int
    spec: DataSpec | None
    replay: Replay
    privacy: Privacy | None
    lineage: set[str]

    @property
    def syllabus(self) -> Syllabus: ...

    @property
    def parts(self) -> dict[str, Component]: ...


class Part(BaseModel):
    kind: registry.Kind
    name: str
    options: dict[str, Any]
    real_samples: int
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

    @property
    def file(self) -> str:
        return f"{self.kind}-{self.sha256[:16]}.safetensors"


class Manifest(BaseModel):
    format: int
    scenario: Scenario
    seed: int
    spec: DataSpec
    conditions: Annotated[tuple[Condition, ...], Field(min_length=1)]
    tasks: int = 0
    last_task: int | None = None  # of the run that wrote it
    replay: Replay
    privacy: Privacy | None = None
    parts: list[Part]

    def model_post_init(self, _: Any) -> None:
        self.tasks = self.tasks or self.conditions[-1].task + 1  # format 1 does not say

    @property
    def key(self) -> str:
        """Stands for the learned state."""
        return " ".join(part.sha256 for part in self.parts)


def saved_tasks(folder: Path) -> list[int]:
    """The numbers of the tasks that have a checkpoint in `folder`, in order."""
    numbers = (path.stem.removeprefix("task-") for path in folder.glob("checkpoints/task-*.json"))
    return sorted(int(number) for number in numbers if number.isdecimal())


def storable(state: Mapping[str, Tensor]) -> State:
    """Copies that safetensors takes: on the CPU, contiguous, and sharing no memory."""
    return {key: torch.empty(value.shape, dtype=value.dtype).copy_(value.detach()) for key, value in state.items()}


def save(scholar: Saveable, folder: Path, of: int | None = None, share_with: Path | None = None) -> None:
    """`of` is the number of the run's last task. Files that `share_with` has already are linked, not copied."""
    manifest, contents = _serialised(scholar, of)
    for part, content in zip(manifest.parts, contents, strict=True):
        path = folder / "checkpoints" / part.file
        if share_with:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # it has no such file, or is on another disk
                path.hardlink_to(share_with / "checkpoints" / part.file)
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)
    write_json(_manifest_path(folder, manifest.tasks), manifest.model_dump(mode="json"))
    scholar.lineage.add(manifest.key)


def require_own_folder(scholar: Saveable, folder: Path) -> None:
    """A folder may only gain later states of the scholar that it holds."""
    if not (tasks := saved_tasks(folder)):
        if (folder / "history.json").exists():
            raise ScholarError(f"{folder} holds a run; save to another folder")
        return
    if tasks[-1] > scholar.syllabus.tasks:
        raise ScholarError(f"{folder} holds a scholar with more tasks than this one; save to another folder")
    held = read_manifest(folder).key
    if held not in scholar.lineage and held != _serialised(scholar, None)[0].key:
        raise ScholarError(f"{folder} holds another scholar; save to another folder, or delete that one first")


def read_manifest(folder: Path, task: int | None = None) -> Manifest:
    tasks = saved_tasks(folder)
    if not tasks:
        raise ScholarError(f"{folder} holds no checkpoint; give the folder of a run that finished a task")
    if task is not None and task not in tasks:
        raise ScholarError(f"{folder} has checkpoints for tasks {tasks[0]} to {tasks[-1]}, not {task}")
    path = _manifest_path(folder, task or tasks[-1])
    content = read_json(path)
    if isinstance(content, dict) and isinstance(version := content.get("format"), int) and version > FORMAT:
        raise ScholarError(f"{path} has format {version}, newer than {FORMAT}; upgrade gr-framework to open it")
    try:
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ScholarError(f"{path} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    if not {"encoder", "solver"} <= {part.kind for part in manifest.parts}:
        raise ScholarError(f"{path} is damaged: it lacks a solver or an encoder")
    return manifest


def require_finished(manifest: Manifest, folder: Path) -> None:
    # Format 1 does not say how many tasks were planned, but its runs wrote their results after the last.
    unknown_end = manifest.format == 1 and (folder / "history.json").exists() and not (folder / "results.json").exists()
    if unknown_end or manifest.tasks < (manifest.last_task or 0):
        raise ScholarError(
            f"{folder} stopped after {manifest.tasks} of {manifest.last_task or 'its'} tasks; "
            f"the same train command finishes it, or load it with task={manifest.tasks}"
        )


def require_trust(manifest: Manifest, trust_code: bool) -> None:
    """A manifest may name installed components freely, and other code only if the user agrees."""
    for part in manifest.parts:
        if ":" in part.name and not trust_code:
            raise ScholarError(
                f"this run would import the code '{part.name}'; "
                "if you trust it, pass --trust-code (in Python, trust_code=True)"
            )


def read_states(manifest: Manifest, folder: Path) -> list[State]:
    """Each part's tensors, or an error that names a damaged file."""
    states = []
    for part in manifest.parts:
        path = folder / "checkpoints" / part.file
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != part.sha256:
            raise ScholarError(f"{path} is missing or damaged; restore it from a copy")
        try:
            states.append(safetensors.torch.load(content))
        except safetensors.SafetensorError as error:
            raise ScholarError(f"{path} is damaged: {error}") from error
    return states


def read_parts(manifest: Manifest, folder: Path) -> tuple[list[tuple[registry.Kind, str, dict[str, Any]]], list[State]]:
    """Each part's kind, name and options, and its tensors, in today's format. This imports the parts' code."""
    parts, states = [], []
    for part, state in zip(manifest.parts, read_states(manifest, folder), strict=True):
        options = dict(part.options)
        if manifest.format == 1:
            options, state = registry.find(part.kind, part.name).upgrade(options, state)
        parts.append((part.kind, part.name, options))
        states.append(state)
    return parts, states


def restore(scholar: Saveable, manifest: Manifest, states: Sequence[State], folder: Path) -> None:
    for part, component, state in zip(manifest.parts, scholar.parts.values(), states, strict=True):
        try:
            _load_state(component, state, scholar.syllabus.device)
        except torch.OutOfMemoryError as error:
            raise ScholarError(f"the device has too little free memory to load {folder}; try --device cpu") from error
        except (AttributeError, KeyError, RuntimeError) as error:
            path = folder / "checkpoints" / part.file
            raise ScholarError(f"{path} does not fit the {part.kind} '{part.name}': {error}") from error
    scholar.lineage.add(manifest.key)


def _serialised(scholar: Saveable, last_task: int | None) -> tuple[Manifest, list[bytes]]:
    assert scholar.spec is not None
    parts, contents = [], []
    for role, component in scholar.parts.items():
        kind: Any = role.rstrip("0123456789")
        contents.append(safetensors.torch.save(storable(component.state_dict())))
        part = Part(
            kind=kind,
            name=registry.name_of(kind, component),
            options=component.config.model_dump(mode="json"),
            real_samples=component.stored_real_samples,
            sha256=hashlib.sha256(contents[-1]).hexdigest(),
        )
        parts.append(part)
    manifest = Manifest(
        format=FORMAT,
        scenario=scholar.syllabus.scenario,
        seed=scholar.seed,
        spec=scholar.spec,
        conditions=scholar.syllabus.conditions,
        tasks=scholar.syllabus.tasks,
        last_task=last_task,
        replay=scholar.replay,
        privacy=scholar.privacy,
        parts=parts,
    )
    return manifest, contents


def _manifest_path(folder: Path, task: int) -> Path:
    return folder / "checkpoints" / f"task-{task:03}.json"


def _load_state(module: nn.Module, state: State, device: torch.device) -> None:
    """Load `state`, first giving whatever grew during training its saved shape."""
    for key, saved in state.items():
        path, _, name = key.rpartition(".")
        owner = module.get_submodule(path)
        current = getattr(owner, name, None)
        if current is None or (current.shape, current.dtype) != (saved.shape, saved.dtype):
            room = torch.empty_like(saved, device=device)
            if isinstance(current, nn.Parameter):
                setattr(owner, name, nn.Parameter(room, current.requires_grad))
            else:
                owner.register_buffer(name, room)
    module.load_state_dict(state)
