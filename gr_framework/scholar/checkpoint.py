"""Checkpoints: a JSON manifest per task, which names each component's files.

The manifest is written last, so an interrupted save harms no earlier checkpoint.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Protocol

import torch
from pydantic import BaseModel, Field, ValidationError
from torch import nn

from gr_framework import registry
from gr_framework.components.component import Component, State
from gr_framework.components.privacy import Privacy
from gr_framework.data.inputs import DataSpec
from gr_framework.data.syllabus import Condition, Syllabus
from gr_framework.errors import ScholarError
from gr_framework.files import read_json, write_json
from gr_framework.options import Replay, Scenario
from gr_framework.scholar import storage
from gr_framework.scholar.storage import Part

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
        return " ".join(digest for part in self.parts for _, digest in part.files)


def saved_tasks(folder: Path) -> list[int]:
    """The numbers of the tasks that have a checkpoint in `folder`, in order."""
    numbers = (path.stem.removeprefix("task-") for path in folder.glob("checkpoints/task-*.json"))
    return sorted(int(number) for number in numbers if number.isdecimal())


def save(scholar: Saveable, folder: Path, of: int | None = None, share_with: Path | None = None) -> None:
    """`of` is the number of the run's last task. Files that `share_with` has already are linked, not copied."""
    manifest, contents = _serialised(scholar, of)
    source = folder if saved_tasks(folder) or not share_with else share_with
    earlier = _earlier_parts(scholar, source)
    for index, (component, content) in enumerate(zip(scholar.parts.values(), contents, strict=True)):
        part, before = manifest.parts[index], earlier.get(index)
        changed = before and before.sha256 != part.sha256
        added = storage.growth(component.state_dict(), before, source) if before and changed else None
        if before and added and storage.link(before, source, folder):
            content, part.sha256 = storage.serialised(added)
            part.extends = (*before.extends, before.sha256)
        elif share_with:
            storage.link(part, share_with, folder)
        storage.write(part, content, folder)
    write_json(_manifest_path(folder, manifest.tasks), manifest.model_dump(mode="json"), compact=True)
    scholar.lineage.add(manifest.key)


def require_own_folder(scholar: Saveable, folder: Path) -> None:
    """A folder may only gain later states of the scholar that it holds."""
    tasks = saved_tasks(folder)
    records = ("config.yaml", "learned-rows.json", *([] if tasks else ["history.json"]))
    if any((folder / name).exists() for name in records):
        raise ScholarError(f"{folder} holds a run, whose records would no longer be true; save to another folder")
    if not tasks:
        return
    if tasks[-1] > scholar.syllabus.tasks:
        raise ScholarError(f"{folder} holds a scholar with more tasks than this one; save to another folder")
    held = read_manifest(folder).key
    if held not in scholar.lineage and held != _serialised(scholar, None)[0].key:
        raise ScholarError(
            f"{folder} holds another scholar, or this one before an edit; save elsewhere, or delete that one"
        )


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


def read_parts(manifest: Manifest, folder: Path) -> tuple[list[tuple[registry.Kind, str, dict[str, Any]]], list[State]]:
    """Each part's kind, name and options, and its tensors, in today's format. This imports the parts' code."""
    parts, states = [], []
    for part in manifest.parts:
        options, state = dict(part.options), storage.read_state(part, folder)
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
            path = folder / part.files[-1][0]
            raise ScholarError(f"{path} does not fit the {part.kind} '{part.name}': {error}") from error
    scholar.lineage.add(manifest.key)


def _earlier_parts(scholar: Saveable, folder: Path) -> dict[int, Part]:
    """Those of the folder's latest checkpoint, if the scholar grew from it. After an edit, it has grown from none."""
    latest = read_manifest(folder) if saved_tasks(folder) else None
    return dict(enumerate(latest.parts)) if latest and latest.key in scholar.lineage else {}


def _serialised(scholar: Saveable, last_task: int | None) -> tuple[Manifest, list[bytes]]:
    assert scholar.spec is not None
    parts, contents = [], []
    for role, component in scholar.parts.items():
        kind: Any = role.rstrip("0123456789")
        content, digest = storage.serialised(component.state_dict())
        contents.append(content)
        part = Part(
            kind=kind,
            name=registry.name_of(kind, component),
            options=component.config.model_dump(mode="json"),
            real_samples=component.stored_real_samples,
            sha256=digest,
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
