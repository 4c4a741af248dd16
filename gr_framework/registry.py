"""Turns names into component classes. Built-ins and plug-ins use the same entry points."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from gr_framework.errors import ScholarError, unknown

Kind = Literal["generator", "solver", "addon", "encoder"]
BUILT_IN_PACKAGES = ("gr_framework", "generators", "solvers")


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
    if not (isinstance(found, type) and issubclass(found, base_class(kind))):
        raise ScholarError(f"'{name}' is not a subclass of gr_framework.{kind.title()}")
    return found


def as_arguments(components: Sequence[tuple[Kind, Any]]) -> dict[str, Any]:
    """Components with their kinds, as the keywords of `Scholar`."""
    single: dict[str, Any] = {kind: component for kind, component in components if kind != "addon"}
    encoders, addons = ([each for kind, each in components if kind == listed] for listed in ("encoder", "addon"))
    return {"generator": None, **single, "encoder": encoders, "addons": addons}


def base_class(kind: Kind) -> type:
    return load(f"gr_framework:{kind.title()}")


def source_key(kind: Kind, name: str) -> str:
    """A hash of a plug-in's source: its classes' modules, and the author's own modules that those import."""
    found = find(kind, name)
    package = found.__module__.partition(".")[0]
    if package in BUILT_IN_PACKAGES:
        return ""
    sources: dict[str, bytes] = {}
    pending: list[object] = [*found.__mro__]
    while pending:
        module = inspect.getmodule(pending.pop())
        if module and module.__name__ not in sources and (file := _own_file(module, package)):
            sources[module.__name__] = file.read_bytes()
            pending += vars(module).values()
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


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


def _own_file(module: ModuleType, plug_in_package: str) -> Path | None:
    """The module's source, unless it is a library's."""
    file, package = Path(getattr(module, "__file__", None) or ""), module.__name__.partition(".")[0]
    installed_library = any(folder.name.endswith("-packages") for folder in file.parents)
    library = installed_library or package in (*sys.stdlib_module_names, *BUILT_IN_PACKAGES)
    return file if file.is_file() and (package == plug_in_package or not library) else None


def _name_clash(module: str) -> str | None:
    top = module.partition(".")[0]
    if top in ("generators", "solvers"):
        for folder in (*sys.path, "."):
            if (file := Path(folder, f"{top}.py")).is_file():
                return f"{file} shadows, or is hidden by, gr-framework's '{top}' package; rename it"
    return None
