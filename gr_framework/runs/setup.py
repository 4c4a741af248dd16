"""From what the user typed to a configuration, its data and a scholar."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gr_framework import registry
from gr_framework.config.resolution import Config, resolve
from gr_framework.config.settings import Settings, flatten, preset_layers, read_config
from gr_framework.data.cache import content_key
from gr_framework.data.dataset import Dataset
from gr_framework.data.images import SMALL_SIDE, ImageFiles
from gr_framework.data.inputs import typical_shape
from gr_framework.data.sources import BUILT_IN, read_dataset
from gr_framework.data.stream import Stream, make_stream
from gr_framework.errors import ScholarError
from gr_framework.options import Options
from gr_framework.scholar import checkpoint
from gr_framework.scholar.scholar import Scholar


@dataclass(frozen=True)
class Setup:
    config: Config
    stream: Stream
    scored_on: str
    fingerprint: str  # of the data and the parent
    chosen_because: str | None  # why this preset, if the user named none


class _Shorthands(Options):
    joint: bool


def set_up(flags: Settings, trust_code: bool = False, strict: bool = True) -> Setup:
    """Later wins: defaults, the parent run, the preset, the config file, the flags."""
    flags = dict(flags)
    if _Shorthands.parse({"joint": flags.pop("joint", False)}).joint:
        if str(flags.get("generator")).lower() != "none" or "addons" in flags:
            raise ScholarError("--joint trains on all real data, so it takes no --generator and no --addons")
        flags |= {"generator": None, "addons": ["joint"]}
    file = read_config(Path(flags.pop("config"))) if "config" in flags else {}
    given = {key: value for key, value in (file | flags).items() if str(value) not in ("None", "null")}
    parent = checkpoint.read_manifest(Path(given["from"]).expanduser()) if "from" in given else None
    if parent:
        checkpoint.require_trust(parent, trust_code)
        if "data" not in given:
            raise ScholarError("--from needs the new data to learn; add --data")
    layers = [_inherited(parent)] if parent else []
    layers += [*(preset_layers(str(given["preset"])) if "preset" in given else []), file, flags]
    automatic = not parent and "preset" not in given
    if "preset" in given or parent:  # otherwise the data decide the preset, and that the components
        resolve(layers, strict)
    run = resolve(layers, strict=False).run
    if parent and run.stream == "permuted":
        raise ScholarError("--from would repeat the parent's permutations; train all the tasks in one run")
    dataset = read_dataset(run.data)
    if parent and isinstance(dataset.train.x, ImageFiles):
        dataset = dataset.spelled_like([condition.label for condition in parent.conditions])

    preset, reason = _choose_preset(run.data, dataset, run.stream, given) if automatic else (run.preset, None)
    if automatic and preset:
        layers = [*preset_layers(preset), *layers]
    config = resolve(layers, strict)
    tasks = config.run.tasks or (
        {"cifar100": 10}.get(run.data, 5) if run.public_data or run.stream == "permuted" else 1,
    )
    located = {key: str(Path(path).expanduser().resolve()) for key in ("data", "parent") if (path := getattr(run, key))}
    settled = {**located, "preset": preset, "tasks": tasks} | ({"data": run.data} if run.data in BUILT_IN else {})
    config = replace(config, run=config.run.model_copy(update=settled))
    scored = dataset.with_test_set(run.validation)
    stream = make_stream(scored, config.run)
    return Setup(config, stream, scored.scored_on, content_key([dataset.fingerprint(), parent]), reason)


def starting_scholar(config: Config) -> Scholar:
    """A new scholar, or the parent's with this run's training settings."""
    fresh = config.make_scholar()
    if config.run.parent is None:
        return fresh
    parent = Scholar.load(config.run.parent, device=config.run.device, trust_code=True)  # `set_up` has checked
    parent.adopt(fresh)
    return parent


def encode_stream(stream: Stream, scholar: Scholar, cache: bool | None) -> Stream:
    """Read and encode all the data now, so that a broken file is named before any training."""
    if stream.options.stream == "permuted" and not (scholar.encoded_spec.pixels and scholar.encoder.invertible):
        raise ScholarError("a permuted stream shuffles pixels, so it needs images and --encoder none")
    return stream.encoded(lambda x: scholar.encode(x, not isinstance(x, ImageFiles) if cache is None else cache))


def _choose_preset(source: str, dataset: Dataset, stream: str, given: Settings) -> tuple[str, str]:
    x = dataset.train.x
    shape = typical_shape(x)
    if source == "digits":
        return "digits", "the default for this data set"
    if len(shape) == 1 or stream == "permuted":
        return "vectors", "the rows have no spatial layout"
    small = max(shape[1:]) <= SMALL_SIDE
    if given.get("encoder", "none" if small and shape[0] == 1 else "timm") == "none":
        return "pixels", "small images are replayed as pixels"
    return "photos", "images are replayed as an encoder's features"


def _inherited(parent: checkpoint.Manifest) -> Settings:
    settings: dict[str, Any] = {"generator": None, "scenario": parent.scenario, "seed": parent.seed}
    settings |= {part.kind: part.name for part in parent.parts if part.kind != "addon"}
    settings["addons"] = [part.name for part in parent.parts if part.kind == "addon"]
    sections = {registry.section_of(part.name): part.options for part in parent.parts}
    return settings | flatten({"replay": dict(parent.replay), **sections})
