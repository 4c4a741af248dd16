"""The configurations of a study: every combination of its settings, and their baselines."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from torch import nn

from gr_framework.components.privacy import Privacy
from gr_framework.components.solver import ClosedFormSolver
from gr_framework.config.schema import Config
from gr_framework.config.settings import Settings, flatten, normal_key
from gr_framework.errors import ScholarError
from gr_framework.registry import section_of
from gr_framework.runs.folder import identity_key
from gr_framework.runs.setup import set_up
from gr_framework.scholar.scholar import Scholar

MAX_CONFIGURATIONS = 500
GRADIENT_SOLVER = "mlp"  # for the baselines of a closed form

Axes = list[tuple[str, list[Any]]]  # each varied setting, and its values
Grid = str | Sequence[str] | Mapping[str, Any]


def read_axes(grid: Grid) -> Axes:
    """From `KEY=A,B` texts, or from a mapping of each setting to its values."""
    if isinstance(grid, Mapping):
        return [(key, _values(values)) for key, values in flatten(grid).items()]
    texts = (axis.partition("=") for axis in ([grid] if isinstance(grid, str) else grid))
    return [(normal_key(key), _values(values)) for key, _, values in texts]


@dataclass(frozen=True)
class Configuration:
    label: str
    role: str  # "method", "fine-tuning", "joint" or "buffer"
    varied: Settings
    settings: Settings  # all that were given and apply
    config: Config
    key: str  # of everything but the seed

    @property
    def portable(self) -> bool:
        """Whether another process can run it from a config file. Objects and data in memory cannot be written there."""
        return not self.config.objects and not any(name.startswith("<") for name in self.config.run.sources)

    @property
    def folder(self) -> Path:
        name = re.sub("[^a-z0-9]+", "-", self.label.lower())[:40].strip("-")
        return Path("runs", f"{name}-{self.key[:8]}")


@dataclass(frozen=True)
class Design:
    shared: Settings
    trust_code: bool

    def methods(self, axes: Axes) -> list[Configuration]:
        """Every configuration is validated here, before any of them runs."""
        keys = [key for key, _ in axes]
        for key, values in axes:
            if not values or keys.count(key) > 1 or key in (*self.shared, "seed", "out"):
                raise ScholarError(f"cannot vary '{key}': write KEY=A,B for a setting that is not also fixed")
        if (count := math.prod(len(values) for _, values in axes)) > MAX_CONFIGURATIONS:
            raise ScholarError(f"{count:,} configurations exceed the limit of {MAX_CONFIGURATIONS} for a study")
        combinations = (dict(zip(keys, row, strict=True)) for row in product(*(values for _, values in axes)))
        methods = _distinct(self._configure("method", varied) for varied in combinations)
        for key in [*self.shared, *keys]:
            if not any(_applies(key, method.config) for method in methods):
                raise ScholarError(f"{key} would have no effect on any run of this study")
        return methods

    def chosen(self, candidate: Configuration) -> Configuration:
        """A configuration of another design, with this one's shared settings."""
        return replace(self._configure("method", candidate.varied), label=f"{candidate.label} (chosen)")

    def baselines(self, methods: Sequence[Configuration], generator_bytes: Mapping[str, int]) -> list[Configuration]:
        """Both bounds, and a buffer of real rows for each method whose generator's size is known."""
        bounds, buffers = [], []
        for method in methods:
            bounds.append(self._baseline(method, "fine-tuning", "fine-tuning", {"addons": []}))
            bounds.append(self._baseline(method, "joint", "joint training", {"addons": ["joint"]}))
            if size := generator_bytes.get(method.key):
                name = f"real buffer of {size / 1e6:.3g} MB (as {section_of(str(method.config.run.generator))})"
                buffer = {"addons": ["rehearsal"], "rehearsal.budget_bytes": size}
                buffers.append(self._baseline(method, "buffer", name, buffer))
        return _distinct([*methods, *bounds, *buffers])[len(methods) :]

    def _baseline(self, method: Configuration, role: str, name: str, overrides: Settings) -> Configuration:
        """The method's data and solver, with no generator."""
        shared, varied = self.shared, _without(method.varied, "replay")
        # A baseline learns from real rows, so it can have no guarantee.
        shared, varied = ({k: v for k, v in each.items() if k not in Privacy.model_fields} for each in (shared, varied))
        if role == "joint":  # a starved replay must not lower the upper bound
            shared = _without(shared, "replay")
        if issubclass(method.config.class_of("solver", method.config.run.solver), ClosedFormSolver):
            # It would forget nothing when fine-tuned, and takes no stored rows.
            shared, varied = _without(shared, "solver"), _without(varied, "solver") | {"solver": GRADIENT_SOLVER}
        return replace(self, shared=shared)._configure(role, varied, name, overrides | {"generator": None})

    def _configure(self, role: str, varied: Settings, name: str = "", fixed: Settings | None = None) -> Configuration:
        settings = self.shared | varied | (fixed or {})
        setup = set_up(settings, self.trust_code, strict=False)
        config = setup.config
        if config.run.epsilon and not config.run.public_data:
            raise ScholarError("each run of a study would spend --epsilon on the same rows; study built-in data")
        # This refuses add-ons that clash. The device is the job's to check: a login node may have no GPU.
        on_cpu: dict[str, Any] = config.scholar_arguments() | {"device": "cpu"}
        Scholar(**on_cpu)
        varied, settings = ({k: v for k, v in each.items() if _applies(k, config)} for each in (varied, settings))
        parts = filter(None, (config.run.generator, *config.run.addons))
        method = "+".join(_text(config.objects.get(part, section_of(part))) for part in parts)
        details = [f"{key}={_text(value)}" for key, value in varied.items() if key not in ("generator", "addons")]
        label = ", ".join([name or method or "none", *details])
        return Configuration(label, role, varied, settings, config, identity_key(setup, without=["seed"]))


def _values(given: Any) -> list[Any]:
    if isinstance(given, str):  # a plus joins the items of a list, except in a number such as 1e+3
        return [re.sub(r"(?<![0-9]e)\+", ",", value.strip()) for value in given.split(",") if value.strip()]
    return list(given) if isinstance(given, Iterable) and not isinstance(given, nn.Module) else [given]


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return str(value) if len(str(value).splitlines()) == 1 else type(value).__name__


def _without(settings: Settings, section: str) -> Settings:
    return {key: value for key, value in settings.items() if not key.startswith(f"{section}.")}


def _applies(key: str, config: Config) -> bool:
    section = key.rpartition(".")[0]
    if section == "generator" or (section == "replay" and not config.run.addons):
        return config.run.generator is not None
    return section_of(section) in ("", "solver", "encoder", "replay", "wandb", *config.sections)


def _distinct(configurations: Iterable[Configuration]) -> list[Configuration]:
    """The first of those that would be the same run, each with a label of its own."""
    first: dict[str, Configuration] = {}
    for each in configurations:
        taken = any(each.label == other.label for other in first.values())
        first.setdefault(each.key, replace(each, label=f"{each.label} [{each.key[:4]}]") if taken else each)
    return list(first.values())
