"""Making a scholar's components, and building their networks."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from gr_framework import registry
from gr_framework.components.component import Component
from gr_framework.components.encoder import Encoder
from gr_framework.components.joined import joined
from gr_framework.errors import ScholarError
from gr_framework.options import split_commas

MAX_PARAMETERS = 500_000_000  # training holds about six copies of each


def own_copy(kind: registry.Kind, given: Any) -> Any:
    """A component for a name or an object. It is a copy, so one object can be given to several scholars."""
    if isinstance(given, str):
        return None if (kind, given) == ("generator", "none") else registry.find(kind, given)()
    if not isinstance(given, registry.base_class(kind)):
        found = f"the class {given.__name__}; call it" if isinstance(given, type) else f"a {type(given).__name__}"
        raise ScholarError(f"the {kind} must be a name or a gr_framework.{kind.title()}, not {found}")
    return copy.deepcopy(given)


def own_encoder(given: Any) -> Encoder:
    """One encoder for a name, an object, or a list of those to join."""
    listed = split_commas(given) if isinstance(given, str | list | tuple) else [given or "none"]
    return joined([own_copy("encoder", each) for each in listed or ["none"]])


def blank(part: Component) -> Any:
    """A component of the same kind and options, which has learned nothing."""
    return type(part)(**dict(part.config))


@contextmanager
def within_memory(what: str) -> Iterator[None]:
    """Refuse a mistyped size before its weights are filled in."""
    count = 0

    def count_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal count
        count += parameter.numel()
        if count > MAX_PARAMETERS:
            raise ScholarError(f"{what} would exceed the limit of {MAX_PARAMETERS:,} parameters; make it smaller")

    with nn.modules.module.register_module_parameter_registration_hook(count_parameter), memory_errors(what):
        yield


@contextmanager
def memory_errors(what: str, fix: str = "make it smaller") -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise ScholarError(f"{what} ran out of memory; {fix}") from error
        raise


def fixed_options(parts: Mapping[str, Component]) -> dict[str, Any]:
    """What the learned state of these components depends on."""
    fixed: dict[str, Any] = {}
    for role, part in parts.items():
        fixed[role] = type(part).__name__
        if part.adjustable is not None:
            fixed |= {f"{role}.{name}": value for name, value in part.config if name not in part.adjustable}
    return fixed


def first_difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    return next((key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)), None)
