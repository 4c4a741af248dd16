"""Checkpoints: a JSON manifest per task, which names one safetensors file per component.

Tensor files are named by their content and the manifest is written last. So an interrupted save
harms no earlier checkpoint, and a frozen encoder is stored once.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor, nn

from gr_framework import registry
from gr_framework.data.inputs import DataSpec
from gr_framework.data.syllabus import Condition
from gr_framework.errors import ScholarError
from gr_framework.files import read_json, write_atomically, write_json
from gr_framework.options import Replay, Scenario

if TYPE_CHECKING:
    from gr_framework.scholar.scholar import Scholar

FORMAT = 1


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
    conditions: tuple[Condition, ...]
    replay: Replay
    parts: list[Part]


def saved_tasks(folder: Path) -> list[int]:
    """The numbers of the tasks that have a checkpoint in `folder`, in order."""
    numbers = (path.stem.removeprefix("task-") for path in folder.glob("checkpoints/task-*.json"))
    return sorted(int(number) for number in numbers if number.isdecimal())


def storable(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies that safetensors takes: on the CPU, contiguous, and sharing no memory."""
    return {key: torch.empty(value.shape, dtype=value.dtype).copy_(value.detach()) for key, value in state.items()}


def save(scholar: "Scholar", folder: Path) -> None:
    assert scholar.spec is not None
    task = scholar.syllabus.tasks
    if max(saved_tasks(folder), default=0) > task:
        raise ScholarError(f"{folder} holds a scholar with more than {task} tasks; save to another folder")
    parts = []
    for role, component in scholar.parts.items():
        kind: Any = role.rstrip("0123456789")
        content = safetensors.torch.save(storable(component.state_dict()))
        part = Part(
            kind=kind,
            name=registry.name_of(kind, component),
            options=component.config.model_dump(mode="json"),
            real_samples=component.stored_real_samples,
            sha256=hashlib.sha256(content).hexdigest(),
        )
        path = folder / "checkpoints" / part.file
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)
        parts.append(part)
    manifest = Manifest(
        format=FORMAT,
        scenario=scholar.scenario,
        seed=scholar.seed,
        spec=scholar.spec,
        conditions=scholar.syllabus.conditions,
        replay=scholar.replay,
        parts=parts,
    )
    write_json(_manifest_path(folder, task), manifest.model_dump(mode="json"))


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
        return Manifest.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ScholarError(f"{path} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def require_trust(manifest: Manifest, trust_code: bool) -> None:
    """A manifest may name installed components freely, and other code only if the user agrees."""
    for part in manifest.parts:
        if ":" in part.name and not trust_code:
            raise ScholarError(
                f"this run would import the code '{part.name}'; "
                "if you trust it, pass --trust-code (in Python, trust_code=True)"
            )


def load(cls: type["Scholar"], folder: Path, task: int | None, device: str, trust_code: bool) -> "Scholar":
    manifest = read_manifest(folder, task)
    require_trust(manifest, trust_code)
    if not {"encoder", "solver"} <= {part.kind for part in manifest.parts}:
        raise ScholarError(f"the checkpoint in {folder} is damaged: it lacks a solver or an encoder")
    scholar = cls.assemble(
        [(part.kind, part.name, part.options) for part in manifest.parts],
        replay=manifest.replay,
        scenario=manifest.scenario,
        seed=manifest.seed,
        device=device,
    )
    scholar.build(manifest.spec)
    scholar.syllabus = replace(scholar.syllabus, conditions=manifest.conditions)
    for part, component in zip(manifest.parts, scholar.parts.values(), strict=True):
        path = folder / "checkpoints" / part.file
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != part.sha256:
            raise ScholarError(f"{path} is missing or damaged; restore it from a copy")
        try:
            _restore(component, safetensors.torch.load(content), scholar.device)
        except (AttributeError, RuntimeError, safetensors.SafetensorError) as error:
            raise ScholarError(f"{path} does not fit the {part.kind} '{part.name}': {error}") from error
    return scholar


def _manifest_path(folder: Path, task: int) -> Path:
    return folder / "checkpoints" / f"task-{task:03}.json"


def _restore(module: nn.Module, state: Mapping[str, Tensor], device: torch.device) -> None:
    """Load `state`, first giving whatever grew during training its saved shape."""
    for key, saved in state.items():
        path, _, name = key.rpartition(".")
        owner = module.get_submodule(path)
        current = getattr(owner, name, None)
        if current is None or (current.shape, current.dtype) != (saved.shape, saved.dtype):
            room = torch.empty_like(saved, device=device)
            if isinstance(current, nn.Parameter):
                setattr(owner, name, nn.Parameter(room))
            else:
                owner.register_buffer(name, room)
    module.load_state_dict(state)
