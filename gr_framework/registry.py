"""Turns names into component classes. Built-ins and plug-ins use the same entry points."""

import importlib
import sys
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from gr_framework.errors import ScholarError, unknown

Kind = Literal["generator", "solver", "addon", "encoder"]


@cache
def installed(kind: Kind) -> dict[str, str]:
    """Each installed name, with the `module:Class` that it stands for."""
    return {point.name: point.value for point in entry_points(group=f"gr_framework.{kind}s")}


def section_of(name: str) -> str:
    """The prefix of a component's options: its name, or a plug-in's class name in lower case."""
    return name.rpartition(":")[2].lower()


def name_of(kind: Kind, component: object) -> str:
    """The name that `find` resolves to this class, or to this component's."""
    cls = component if isinstance(component, type) else type(component)
    target = f"{cls.__module__}:{cls.__qualname__}"
    return next((name for name, value in installed(kind).items() if value == target), target)


def find(kind: Kind, name: str) -> Any:
    """The class behind an installed name or `module:Class`."""
    if ":" not in name and name not in installed(kind):
        raise unknown(kind, name, [*installed(kind), *(["none"] if kind == "generator" else [])])
    found = load(installed(kind).get(name, name))
    base = getattr(importlib.import_module(f"gr_framework.components.{kind}"), kind.title())
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ScholarError(f"'{name}' is not a subclass of gr_framework.{base.__name__}")
    return found


def load(target: str) -> Any:
    """Import `module:Class`, from what is installed or from the current folder."""
    module, _, attribute = target.partition(":")
    if module not in sys.modules and not find_spec(module.partition(".")[0] or "_"):
        sys.path.append(str(Path.cwd()))  # last, so that the user's files hide no library
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:  # a plug-in can fail in any way while it is imported
        reason = _name_clash(module) or f"{type(error).__name__}: {error}"
        raise ScholarError(f"cannot load '{target}': {reason}") from error


def _name_clash(module: str) -> str | None:
    top = module.partition(".")[0]
    if top in ("generators", "solvers"):
        for folder in (*sys.path, "."):
            if (file := Path(folder, f"{top}.py")).is_file():
                return f"{file} shadows, or is hidden by, gr-framework's '{top}' package; rename it"
    return None
