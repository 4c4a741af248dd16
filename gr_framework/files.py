"""Writes that a crash or a full disk cannot leave half done."""

import json
import os
from pathlib import Path
from typing import Any

from gr_framework.errors import ScholarError


def write_atomically(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise ScholarError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any, compact: bool = False) -> None:
    """`compact` is for files that grow with the stream: indenting takes Python ten times as long."""
    write_atomically(path, json.dumps(value, indent=None if compact else 1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ScholarError(f"{path} is damaged: {error}") from error
