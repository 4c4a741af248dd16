"""The configurations of a study: every combination of its settings, and their baselines."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from gr_framework.config.resolution import Config
from gr_framework.config.settings import Settings, normal_key
from gr_framework.errors import ScholarError
from gr_framework.registry import section_of
from gr_framework.runs.folder import identity_key
from gr_framework.runs.setup import set_up

MAX_ARMS = 500


@dataclass(frozen=True)
class Arm:
    label: str
    role: str
    varied: Settings
    config: Config
    key: str  # of everything but the seed

    def folder(self, seed: int) -> Path:
        name = re.sub("[^a-z0-9]+", "-", self.label.lower())[:40].strip("-")
        return Path("runs", f"{name}-{self.key[:8]}", f"seed-{seed}")


@dataclass(frozen=True)
class Design:
    shared: Settings
    trust_code: bool

    def methods(self, grid: Sequence[str]) -> list[Arm]:
        """`grid` holds axes as KEY=A,B. Every arm is validated here, before any of them runs."""
        axes = self._axes(grid)
        if (count := math.prod(map(len, axes.values()))) > MAX_ARMS:
            raise ScholarError(f"{count:,} configurations exceed the limit of {MAX_ARMS} for a study")
        arms = _distinct(self._arm("method", dict(zip(axes, row, strict=True))) for row in product(*axes.values()))
        for key in [*self.shared, *axes]:
            if not any(_applies(key, arm.config) for arm in arms):
                raise ScholarError(f"{key} would have no effect on any run of this study")
        return arms

    def baselines(self, methods: Sequence[Arm], generator_bytes: Mapping[str, int]) -> list[Arm]:
        """Both bounds, and a buffer of real rows for each arm whose generator's size is known."""
        bounds, buffers = [], []
        for arm in methods:
            kept = {key: value for key, value in arm.varied.items() if not key.startswith("replay.")}
            bounds.append(self._arm("fine-tuning", kept, "fine-tuning", {"generator": None, "addons": []}))
            bounds.append(self._arm("joint", kept, "joint training", {"generator": None, "addons": ["joint"]}))
            if size := generator_bytes.get(arm.key):
                name = f"real buffer of {size / 1e6:.3g} MB (as {section_of(str(arm.config.run.generator))})"
                buffer = {"generator": None, "addons": ["rehearsal"], "rehearsal.budget_bytes": size}
                buffers.append(self._arm("buffer", kept, name, buffer))
        return _distinct([*methods, *bounds, *buffers])[len(methods) :]

    def _arm(self, role: str, varied: Settings, name: str = "", overrides: Settings | None = None) -> Arm:
        setup = set_up(self.shared | varied | (overrides or {}), self.trust_code, strict=False)
        config = setup.config
        config.make_scholar()  # refuses add-ons that clash
        varied = {key: value for key, value in varied.items() if _applies(key, config)}
        method = "+".join(section_of(part) for part in (config.run.generator, *config.run.addons) if part)
        details = [f"{key}={value}" for key, value in varied.items() if key not in ("generator", "addons")]
        key = identity_key(setup, without=["seed"])
        return Arm(", ".join([name or method or "none", *details]), role, varied, config, key)

    def _axes(self, grid: Sequence[str]) -> dict[str, list[str]]:
        axes: dict[str, list[str]] = {}
        for axis in grid:
            key, _, values = axis.partition("=")
            if not values or normal_key(key) in (*axes, *self.shared, "seed", "out"):
                raise ScholarError(f"cannot vary '{axis}': write KEY=A,B for a setting that is not also fixed")
            # A plus joins the items of a list, except in a number such as 1e+3.
            axes[normal_key(key)] = [re.sub(r"(?<![0-9]e)\+", ",", value.strip()) for value in values.split(",")]
        return axes


def _applies(key: str, config: Config) -> bool:
    section = key.rpartition(".")[0]
    if section == "generator" or (section == "replay" and not config.run.addons):
        return config.run.generator is not None
    return section_of(section) in ("", "solver", "encoder", "replay", "wandb", *config.sections)


def _distinct(arms: Iterable[Arm]) -> list[Arm]:
    first: dict[str, Arm] = {}
    for arm in arms:
        first.setdefault(arm.key, arm)
    return list(first.values())
