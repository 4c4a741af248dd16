"""Layers of settings in, one validated configuration out."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from torch import nn

from gr_framework import registry
from gr_framework.components.component import Component
from gr_framework.components.network import as_solver
from gr_framework.components.privacy import private_form
from gr_framework.components.solver import ClosedFormSolver
from gr_framework.config.schema import Config, RunOptions, Wandb
from gr_framework.config.settings import Settings, flatten, is_none, merged
from gr_framework.errors import ScholarError, unknown
from gr_framework.options import Replay, split_commas

Objects = Mapping[str, Component]


def resolve(
    defaults: Sequence[Settings], file: Settings | None = None, flags: Settings | None = None, strict: bool = True
) -> Config:
    """Later wins: `defaults` (a parent's or a preset's), then the user's `file`, then `flags`.

    With `strict`, a flag may not set an option of a component that is not in use.
    """
    flags, their_options, objects = _name_objects(flags or {})
    given = [file or {}, their_options, flags]
    settings = merged(*defaults, *given)
    run = RunOptions.from_settings(settings | {"solver": _choose_solver(settings, merged(*given), objects)})
    run = _with_private_generator(run, flags if strict else {}, objects)
    classes: dict[str, Any] = {"replay": Replay, "wandb": Wandb}
    aliases: dict[str, str] = {}
    for kind, name in run.components:
        section = aliases[kind] = registry.section_of(name)
        if section in classes and name != "none":
            raise ScholarError(f"'{section}' is in use twice; each component needs a name of its own")
        classes[section] = _find(kind, name, objects).Config
    aliases.pop("addon", None)
    if "," in run.encoder and (shared := [key for key in merged(*given) if key.startswith("encoder.")]):
        own = shared[0].replace("encoder", aliases["encoder"], 1)
        raise ScholarError(f"{shared[0]} could mean any of {run.encoder}; name the encoder, as in {own}")

    values: dict[str, Settings] = {section: {} for section in classes}
    for position, layer in enumerate([*defaults, *given]):
        # Within a layer, `solver.steps` yields to the same option under the solver's own name.
        for key in sorted((key for key in layer if "." in key), key=lambda key: key.split(".")[0] not in aliases):
            name, _, option = key.rpartition(".")
            section = aliases.get(name, registry.section_of(name))
            section = next((s for s in classes if s.replace("_", "-") == section.replace("_", "-")), "")
            if not section:
                _check_unused(name, option, [*classes, *aliases], refuse=strict and layer is flags)
            elif option in classes[section].model_fields or name not in aliases or position >= len(defaults):
                values[section][option] = layer[key]  # a preset's `solver.steps` is for whichever solver has steps
    replay_flags = [key for key in flags if key.startswith("replay.")]
    if strict and replay_flags and issubclass(_find("solver", run.solver, objects), ClosedFormSolver):
        raise ScholarError(
            f"{replay_flags[0]} would have no effect, as {run.solver} needs no replay; choose another --solver"
        )
    parsed = {section: classes[section].parse(values[section], section) for section in classes}
    return Config(run, parsed.pop("replay"), parsed.pop("wandb"), parsed, objects)


def needs_images(solver: Any) -> bool:
    """Whether a solver, given by name or as an object, can't work on an encoder's features."""
    if isinstance(solver, nn.Module) and not isinstance(solver, Component):
        return True  # the user's own network was written for the user's own inputs
    first = solver if isinstance(solver, Component) else registry.find("solver", (split_commas(solver) or ["none"])[0])
    return bool(first.needs_images)


def _with_private_generator(run: RunOptions, flags: Settings, objects: Objects) -> RunOptions:
    if not run.epsilon:
        if idle := [key for key in ("delta", "bounds", "new_rows") if key in flags and getattr(run, key)]:
            raise ScholarError(f"--{idle[0].replace('_', '-')} is part of a privacy guarantee; add --epsilon")
        return run
    form = run.generator and private_form(_find("generator", run.generator, objects))
    if form and (lost := [key for key in flags if key.startswith(f"{run.generator}.")]):
        raise ScholarError(f"{lost[0]} would have no effect, as --epsilon turns {run.generator} into {form}; drop it")
    return run.model_copy(update={"generator": form or run.generator})


def fits_encoder(encoder: Any) -> bool:
    """Whether there is an encoder, given by names or as objects, and none of it is pretrained."""
    listed = split_commas(encoder) if isinstance(encoder, str | list | tuple) else [encoder]
    members: list[Any] = [registry.find("encoder", each) if isinstance(each, str) else each for each in listed]
    return bool(members) and not any(getattr(each, "public", True) or each.invertible for each in members)


def _find(kind: registry.Kind, name: str, objects: Objects) -> Any:
    return type(objects[name]) if name in objects else registry.find(kind, name)


def _name_objects(flags: Settings) -> tuple[Settings, Settings, dict[str, Component]]:
    """`flags` with a name in place of each component; the options that those were made with; and the components."""
    options: Settings = {}
    objects: dict[str, Component] = {}

    def name_of(kind: registry.Kind, value: Any) -> Any:
        if not isinstance(value, nn.Module):
            return value
        value = as_solver(value) if kind == "solver" else value
        if not (isinstance(value, Component) and isinstance(value, registry.base_class(kind))):
            raise ScholarError(f"{type(value).__name__} is no {kind}; give a name, or a gr_framework.{kind.title()}")
        objects[name := registry.name_of(kind, value)] = value
        options.update(flatten({registry.section_of(name): value.config.model_dump(exclude_unset=True)}))
        return name

    named = {kind: name_of(kind, flags[kind]) for kind in get_args(registry.Kind) if kind in flags}
    if isinstance(addons := flags.get("addons"), list | tuple | nn.Module):
        named["addons"] = [name_of("addon", addon) for addon in ([addons] if isinstance(addons, nn.Module) else addons)]
    if isinstance(encoders := flags.get("encoder"), list | tuple):
        named["encoder"] = [name_of("encoder", encoder) for encoder in encoders]
    return flags | named, options, objects


def _choose_solver(settings: Settings, given: Settings, objects: Objects) -> str:
    """The first of the listed solvers that suits the run; failing that, the last."""
    *preferred, last = split_commas(settings.get("solver") or "") or ["none"]
    return next((name for name in preferred if _suits(name, [*preferred, last], settings, given, objects)), last)


def _suits(name: str, listed: Sequence[str], settings: Settings, given: Settings, objects: Objects) -> bool:
    solver = registry.find("solver", name)
    closed_form = issubclass(solver, ClosedFormSolver)
    others = {registry.section_of(other) for other in listed if other != name} | ({"replay"} if closed_form else set())
    for section, _, option in (key.rpartition(".") for key in given):
        if section in others or (section == "solver" and option not in solver.Config.model_fields):
            return False
    if not closed_form:
        return True
    generator = settings.get("generator")
    fed = not solver.needs_likelihood
    if not fed and not is_none(generator):
        made: Any = objects.get(str(generator)) or registry.find("generator", str(generator))()
        fed = made.has_likelihood
    return fed and not split_commas(settings.get("addons") or "")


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
