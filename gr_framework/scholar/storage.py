"""One component's tensors on disk: safetensors files that are named by their content.

A component that mostly grew is stored as what it gained, after the files of its earlier state.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import safetensors.torch
import torch
from pydantic import BaseModel, Field
from torch import Tensor

from gr_framework import registry
from gr_framework.components.component import State
from gr_framework.errors import ScholarError
from gr_framework.files import write_atomically

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
APPENDED = "+"  # before a tensor's name: these rows follow those of the file before


class Part(BaseModel):
    kind: registry.Kind
    name: str
    options: dict[str, Any]
    real_samples: int
    sha256: Digest
    extends: tuple[Digest, ...] = ()  # the files that this one adds to, from the first

    @property
    def files(self) -> list[tuple[str, str]]:
        """Each file's path in the run folder, and its hash."""
        return [(f"checkpoints/{self.kind}-{each[:16]}.safetensors", each) for each in (*self.extends, self.sha256)]


def storable(state: Mapping[str, Tensor]) -> State:
    """Copies that safetensors takes: on the CPU, contiguous, and sharing no memory."""
    return {key: torch.empty(value.shape, dtype=value.dtype).copy_(value.detach()) for key, value in state.items()}


def serialised(state: Mapping[str, Tensor]) -> tuple[bytes, str]:
    """A file's content, and its hash."""
    content = safetensors.torch.save(storable(state))
    return content, hashlib.sha256(content).hexdigest()


def read_file(path: Path, digest: str) -> State:
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != digest:
        raise ScholarError(f"{path} is missing or damaged; restore it from a copy")
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise ScholarError(f"{path} is damaged: {error}") from error


def read_state(part: Part, folder: Path) -> State:
    pieces: dict[str, list[Tensor]] = {}
    for name, digest in part.files:
        pieces = {
            key.removeprefix(APPENDED): [*pieces.get(key[1:], []), rows] if key.startswith(APPENDED) else [rows]
            for key, rows in read_file(folder / name, digest).items()
        }
    return {key: torch.cat(rows) if len(rows) > 1 else rows[0] for key, rows in pieces.items()}


def link(part: Part, source: Path, folder: Path) -> bool:
    """Give `folder` this part's files as hard links into `source`. Returns whether it has them all now."""
    (folder / "checkpoints").mkdir(parents=True, exist_ok=True)
    for name, _ in part.files:
        with suppress(OSError):  # it is there already, `source` has no such file, or is on another disk
            (folder / name).hardlink_to(source / name)
    return all((folder / name).exists() for name, _ in part.files)


def write(part: Part, content: bytes, folder: Path) -> None:
    path = folder / part.files[-1][0]
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)


def growth(state: State, earlier: Part, folder: Path) -> State | None:
    """What `state` adds to an earlier one, if that holds at least half of it."""
    try:
        before = read_state(earlier, folder)
    except ScholarError:  # damage must not spread to the new checkpoint
        return None
    added = {}
    for key, now in storable(state).items():
        old = before.get(key)
        if old is not None and old.ndim and now.ndim and old.dtype == now.dtype and torch.equal(now[: len(old)], old):
            added[APPENDED + key] = now[len(old) :]
        else:
            added[key] = now
    return added if 2 * _size(added) < _size(state) else None


def _size(state: State) -> int:
    return sum(tensor.nbytes for tensor in state.values())
