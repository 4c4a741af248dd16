"""A run's configuration, validated once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import yaml
from pydantic import NonNegativeInt, PositiveFloat

from gr_framework import registry
from gr_framework.config.settings import Settings
from gr_framework.data.sources import BUILT_IN
from gr_framework.data.stream import StreamOptions
from gr_framework.errors import ScholarError, unknown
from gr_framework.options import Listed, Options, Replay
from gr_framework.scholar.scholar import Scholar


class RunOptions(StreamOptions):
    preset: str | None = None
    data: str = "digits"
    classes: Literal["top", "leaf"] | None = None
    parent: str | None = None  # --from
    validation: bool = False
    generator: str | None = "vae"
    solver: str = "mlp"
    addons: Listed[str] = ()
    encoder: str = "none"
    seed: NonNegativeInt = 0
    device: str = "auto"
    cache: bool | None = None
    show_real: bool | None = None
    snapshot_seconds: PositiveFloat = 60.0

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """The settings that are in no section."""
        top = {"parent" if key == "from" else key: value for key, value in settings.items() if "." not in key}
        if nested := top.keys() & {"replay", "wandb"}:
            raise ScholarError(f"'{min(nested)}' is a section; set its options as {min(nested)}.OPTION")
        return cls.parse(top)

    @property
    def public_data(self) -> bool:
        return self.data in BUILT_IN

    def may_expose(self, request: bool | None) -> bool:
        """The user's own images are shown or sent only on request, and a parent may hold some."""
        return self.public_data and self.parent is None if request is None else request

    @property
    def components(self) -> list[tuple[registry.Kind, str]]:
        single: list[tuple[registry.Kind, str]] = [("encoder", self.encoder), ("solver", self.solver)]
        if self.generator:
            single.insert(1, ("generator", self.generator))
        return single + [("addon", name) for name in self.addons]


class Wandb(Options):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    images: bool | None = None


@dataclass(frozen=True)
class Config:
    run: RunOptions
    replay: Replay
    wandb: Wandb
    sections: dict[str, Options]  # of the components in use

    def to_dict(self) -> dict[str, Any]:
        sections = {"replay": self.replay, **self.sections, "wandb": self.wandb}
        run = {"from" if key == "parent" else key: value for key, value in self.run.model_dump(mode="json").items()}
        return run | {name: options.model_dump(mode="json") for name, options in sections.items() if dict(options)}

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.to_dict(), sort_keys=False, allow_unicode=True)

    def make_scholar(self) -> Scholar:
        run = self.run
        parts = [(kind, name, dict(self.sections[registry.section_of(name)])) for kind, name in run.components]
        return Scholar.assemble(parts, replay=self.replay, scenario=run.scenario, seed=run.seed, device=run.device)


def resolve(layers: Sequence[Settings], strict: bool = True) -> Config:
    """Later layers win. With `strict`, the last may not set options of a component that is not in use."""
    run = RunOptions.from_settings({key: value for layer in layers for key, value in layer.items()})
    classes: dict[str, Any] = {"replay": Replay, "wandb": Wandb}
    aliases: dict[str, str] = {}
    for kind, name in run.components:
        section = aliases[kind] = registry.section_of(name)
        if section in classes and name != "none":
            raise ScholarError(f"'{section}' is in use twice; each component needs a name of its own")
        classes[section] = registry.find(kind, name).Config
    aliases.pop("addon", None)

    values: dict[str, Settings] = {section: {} for section in classes}
    for layer in layers:
        # Within a layer, `solver.steps` yields to the more specific `mlp.steps`.
        for key in sorted((key for key in layer if "." in key), key=lambda key: key.split(".")[0] not in aliases):
            name, _, option = key.rpartition(".")
            section = aliases.get(name, registry.section_of(name))
            if section := next((s for s in classes if s.replace("_", "-") == section.replace("_", "-")), ""):
                values[section][option] = layer[key]
            else:
                _check_unused(name, option, [*classes, *aliases], refuse=strict and layer is layers[-1])
    parsed = {section: classes[section].parse(values[section], section) for section in classes}
    return Config(run, parsed.pop("replay"), parsed.pop("wandb"), parsed)


def _check_unused(section: str, option: str, in_use: list[str], refuse: bool) -> None:
    """Presets and files may hold options for components that this run does not use, but no typos."""
    kinds = {name: kind for kind in get_args(registry.Kind) for name in registry.installed(kind)}
    if section not in [*kinds, "generator"]:
        raise unknown("section", section, [*kinds, *in_use])
    if refuse:
        flag = f"--{kinds[section]}{'s' * (kinds[section] == 'addon')} {section}" if section in kinds else "--generator"
        raise ScholarError(f"{section}.{option} would have no effect, as this run has no {section}; add {flag}")
    if section in kinds and option not in (fields := registry.find(kinds[section], section).Config.model_fields):
        raise unknown("option", f"{section}.{option}", (f"{section}.{name}" for name in fields))
