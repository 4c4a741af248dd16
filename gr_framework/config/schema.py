"""What a run's configuration holds."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, NonNegativeInt, PositiveFloat, PositiveInt
from torch.nn.parameter import is_lazy

from gr_framework import registry
from gr_framework.components.component import Component
from gr_framework.components.network import Network
from gr_framework.components.privacy import Delta, Epsilon, Privacy
from gr_framework.config.settings import Settings
from gr_framework.data.cache import content_key
from gr_framework.data.sources import BUILT_IN
from gr_framework.data.stream import StreamOptions
from gr_framework.errors import ScholarError
from gr_framework.options import Listed, Options, Replay, split_commas


class DataOptions(StreamOptions):
    """What is learned. These settings are read first, because the data may choose the rest."""

    data: str | tuple[str, ...] = "digits"
    classes: Literal["top", "leaf"] | None = None
    validation: bool = False
    parent: str | None = None  # --from
    after_task: PositiveInt | None = None  # of the parent
    epsilon: Epsilon | None = None
    delta: Delta | None = None
    bounds: Listed[float] = ()
    new_rows: bool = False  # the user's word that a private parent has learned none of these rows

    @classmethod
    def from_settings(cls, settings: Settings, ignore_others: bool = False) -> Self:
        """The settings that are in no section."""
        top = {"parent" if key == "from" else key: value for key, value in settings.items() if "." not in key}
        if nested := top.keys() & {"replay", "wandb"}:
            raise ScholarError(f"'{min(nested)}' is a section; set its options as {min(nested)}.OPTION")
        return cls.parse({key: top[key] for key in top if key in cls.model_fields or not ignore_others})

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.data,) if isinstance(self.data, str) else self.data

    @property
    def public_data(self) -> bool:
        return all(source in BUILT_IN for source in self.sources)

    @property
    def privacy(self) -> Privacy | None:
        stated = self.model_dump(include=set(Privacy.model_fields), exclude_none=True)
        return Privacy.parse(stated) if self.epsilon else None

    def may_expose(self, request: bool | None) -> bool:
        """The user's own images are shown or sent only on request, and a parent may hold some."""
        return self.public_data and self.parent is None if request is None else request


def _with_commas(names: Any) -> Any:
    return ",".join(map(str, split_commas(names))) or "none" if isinstance(names, str | list | tuple) else names


class RunOptions(DataOptions):
    preset: str | None = None
    generator: str | None = None
    solver: str
    addons: Listed[str] = ()
    encoder: Annotated[str, BeforeValidator(_with_commas)] = "none"  # several are joined
    seed: NonNegativeInt = 0
    device: str = "auto"
    cache: bool | None = None
    show_samples: bool | None = None
    show_real: bool | None = None
    snapshot_seconds: PositiveFloat = 60.0
    eval_every: PositiveInt | None = None
    score_every: PositiveInt | None = None

    @property
    def components(self) -> list[tuple[registry.Kind, str]]:
        names: dict[registry.Kind, Sequence[str]] = {
            "encoder": self.encoder.split(","),
            "generator": [self.generator] if self.generator else [],
            "solver": [self.solver],
            "addon": self.addons,
        }
        return [(kind, name) for kind in names for name in names[kind]]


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
    objects: dict[str, Component] = field(default_factory=dict)  # the components that were given as such, by name

    def to_dict(self) -> dict[str, Any]:
        sections = {"replay": self.replay, **self.sections, "wandb": self.wandb}
        run = {"from" if key == "parent" else key: value for key, value in self.run.model_dump(mode="json").items()}
        return run | {name: options.model_dump(mode="json") for name, options in sections.items() if dict(options)}

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.to_dict(), sort_keys=False, allow_unicode=True)

    def scholar_arguments(self) -> dict[str, Any]:
        """The keywords of `Scholar`, with fresh components."""
        run = self.run
        made = [(kind, self._make(kind, name)) for kind, name in run.components]
        settings = {"replay": self.replay, "scenario": run.scenario, "seed": run.seed, "device": run.device}
        return registry.as_arguments(made) | settings | {"privacy": run.privacy}

    @property
    def module(self) -> Network | None:
        """The user's own network, which a checkpoint needs beside it to be loaded."""
        solver = self.objects.get(self.run.solver)
        return solver if isinstance(solver, Network) else None

    def class_of(self, kind: registry.Kind, name: str) -> Any:
        return type(self.objects[name]) if name in self.objects else registry.find(kind, name)

    def code_key(self, kind: registry.Kind, name: str) -> str:
        """A hash of what a component's name and options leave open: a plug-in's source, or an object's content."""
        source = "" if "<locals>" in name else registry.source_key(kind, name)
        content = list(_own_content(self.objects[name])) if name in self.objects else []
        return content_key([source, *content]) if content else source

    def _make(self, kind: registry.Kind, name: str) -> Any:
        options = self.sections[registry.section_of(name)]
        if name not in self.objects:
            return registry.find(kind, name)(**dict(options))
        component: Any = copy.copy(self.objects[name])
        component.config = options
        return component


def _own_content(component: Component) -> Iterator[object]:
    """Its layers, their weights, and the code of the user's classes, which in a notebook is in no file."""
    yield from component.children()
    for tensor in component.state_dict(keep_vars=True).values():
        yield from () if is_lazy(tensor) else (tensor, tensor.requires_grad)
    for cls in dict.fromkeys(cls for module in component.modules() for cls in type(module).__mro__):
        if cls.__module__.partition(".")[0] not in ("torch", *registry.BUILT_IN_PACKAGES):
            for code in (member.__code__ for member in vars(cls).values() if inspect.isfunction(member)):
                yield code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, int | float | str)]
