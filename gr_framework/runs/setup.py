"""From what the user typed to a configuration and its stream of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from gr_framework.components.privacy import check_continued
from gr_framework.config.resolution import fits_encoder, needs_images, resolve
from gr_framework.config.schema import Config, DataOptions
from gr_framework.config.settings import Settings, is_none, merged, preset_layers, read_config
from gr_framework.data.cache import content_key
from gr_framework.data.cutting import given_tasks, make_stream
from gr_framework.data.holdout import Source
from gr_framework.data.images import SMALL_SIDE
from gr_framework.data.inputs import typical_shape
from gr_framework.data.public import privately, public_shape
from gr_framework.data.sources import BUILT_IN, read_dataset
from gr_framework.data.stream import Stream
from gr_framework.errors import ScholarError
from gr_framework.options import Options
from gr_framework.runs import format1, private
from gr_framework.runs.lineage import Parent, Update, open_parent
from gr_framework.scholar.scholar import Scholar


@dataclass(frozen=True)
class Setup:
    config: Config
    stream: Stream
    parent: Parent | None
    update: Update  # how the data differ from what the parent learned
    fingerprint: str  # of the data and the parent
    chosen_because: str | None  # why this preset, if the user named none

    @property
    def first_task(self) -> int:
        return self.parent.tasks + 1 if self.parent else 1

    @cached_property
    def learns_hold_out(self) -> bool:
        """Whether a second scholar learns every row, while one that never saw the hold-out is scored on it."""
        run = self.config.run
        held_out = any(task.held_out and task.test for task in self.stream.tasks)
        return (
            held_out
            and not run.public_data
            and not (run.shots or run.epsilon)
            and Scholar(**self.config.scholar_arguments()).closed_form
        )


class _Shorthands(Options):
    joint: bool


def set_up(flags: Settings, trust_code: bool = False, strict: bool = True, out: Path | None = None) -> Setup:
    """Later wins: the parent run, the preset, the config file, the flags. `out` may hold a run to resume."""
    file, flags = _file_and_flags(flags)
    given = {key: value for key, value in (file | flags).items() if key != "from" or not is_none(value)}
    preset = None if is_none(given.get("preset")) else str(given["preset"])
    presets = preset_layers(preset) if preset else []
    wanted = merged(*presets, given)
    data = _listed("digits" if wanted.get("data") is None else wanted["data"])
    names = [_name(source, number) for number, source in enumerate(data, 1)]
    settled: Settings = {"data": names[0] if len(names) == 1 else names}
    options = DataOptions.from_settings(wanted | settled, ignore_others=True)
    parent = open_parent(options, trust_code, has_data="data" in given)
    if parent:  # a guarantee goes on, unless the user ends it
        inherited = dict(parent.manifest.privacy or {})
        options = DataOptions.from_settings(inherited | wanted | settled, ignore_others=True)
        check_continued(parent.manifest.privacy, options.privacy)

    is_format_1 = out is not None and format1.is_run(out)
    known = list(parent.classes) if parent else []
    datasets, sources = [], []
    for source, name in zip(data, names, strict=True):
        with privately(bool(options.epsilon)):
            dataset = read_dataset(source, options.classes).spelled_like(known)
        datasets.append(format1.as_it_was_read(dataset) if is_format_1 else dataset)
        by_content = name not in BUILT_IN and not is_format_1
        sources.append(private.divided(name, datasets[-1], options, by_content, known))
        known += dataset.classes
    prints = [dataset.fingerprint() for dataset in datasets]
    if len(set(prints)) < len(prints):
        raise ScholarError("--data names the same data twice; leave one out")
    sources, update = parent.compare(sources, datasets) if parent and not is_format_1 else (sources, Update())
    if options.epsilon:
        sources = private.without_copies(sources)

    reason = None
    if not (preset or parent):
        preset, reason = _choose_preset(sources[0], options, given)
        presets = preset_layers(preset)
    defaults = [*([parent.settings] if parent else []), *presets]
    if out and is_format_1:
        defaults.append(format1.component_settings(out, preset))
    settled |= {"preset": preset, "from": parent and str(parent.folder), **_tasks(sources, options, given)}
    config = resolve(defaults, file, flags | settled, strict)
    if options.epsilon:
        private.check_options(config.run)
    stream = make_stream(sources, config.run)
    if options.epsilon:
        fingerprint = private.public_fingerprint(options, stream, parent.key if parent else None)
    elif is_format_1:
        fingerprint = format1.fingerprint(datasets[0], config.run.parent)
    else:
        fingerprint = content_key([*prints, parent and parent.key])
    return Setup(config, stream, parent, update, fingerprint, reason)


def encode_stream(stream: Stream, scholar: Scholar, cache: bool | None) -> Stream:
    """Read and encode all the data now, so that a broken file is named before any training."""
    public = all(source.name in BUILT_IN for source in stream.sources)
    return stream.encoded(lambda x: scholar.encode(x, public if cache is None else cache))


def _file_and_flags(flags: Settings) -> tuple[Settings, Settings]:
    flags = dict(flags)
    if _Shorthands.parse({"joint": flags.pop("joint", False)}).joint:
        if not is_none(flags.get("generator")) or "addons" in flags:
            raise ScholarError("--joint trains on all real data, so it takes no --generator and no --addons")
        flags |= {"generator": None, "addons": ["joint"]}
    return read_config(Path(flags.pop("config"))) if "config" in flags else {}, flags


def _listed(data: Any) -> list[Any]:
    """The sources in `data`. A list may also be one source: [x, y], or (input, label) items."""
    if not isinstance(data, list | tuple) or not data:
        return [data]
    first = data[0]
    is_item = isinstance(first, list | tuple) and (np.isscalar(first[-1]) or getattr(first[-1], "ndim", None) == 0)
    several = isinstance(data, list) and not is_item and not isinstance(first, np.ndarray | Tensor)
    return list(data) if several or isinstance(first, str | Path) else [data]


def _name(source: Any, number: int) -> str:
    if not isinstance(source, str | Path):
        return f"<{type(source).__name__} {number}>"
    return str(source) if source in BUILT_IN else str(Path(source).expanduser().resolve())


def _tasks(sources: Sequence[Source], options: DataOptions, given: Settings) -> Settings:
    if count := given_tasks(sources):  # then a preset's cut and order of classes do not apply
        own = {"tasks": count, "order_seed": None}
        return {key: value for key, value in own.items() if key not in given}
    several = options.public_data or options.stream != "split"
    return {"tasks": options.tasks or (10 if options.data == "cifar100" else 5 if several else 1)}


def _choose_preset(source: Source, options: DataOptions, given: Settings) -> tuple[str, str]:
    if options.data == "digits":
        return "digits", "the default for this data set"
    channels, *sides = (public_shape if options.epsilon else typical_shape)(source.train.split.x)
    if not sides or options.stream == "permuted":
        return "vectors", "the rows have no spatial layout"
    photos = "photos", "images are replayed as an encoder's features"
    if _wants_colour_pixels(channels, sides, options, given):
        return "colour-pixels", "small colour images are replayed as pixels"
    if fits_encoder(given.get("encoder")):
        return "grey-features" if channels == 1 else "colour-features", "the encoder learns from the first task"
    if "encoder" in given:
        return ("pixels", "images are replayed as pixels") if is_none(given["encoder"]) else photos
    if options.moves_pixels or ("solver" in given and needs_images(given["solver"])):
        return "pixels", "this run works on the images themselves"
    return ("pixels", "small images are replayed as pixels") if channels == 1 and max(sides) <= SMALL_SIDE else photos


def _wants_colour_pixels(channels: int, sides: Sequence[int], options: DataOptions, given: Settings) -> bool:
    """That preset's solver and add-on work as a pair, and only where real rows bring new classes."""
    asked = "encoder" in given and is_none(given["encoder"])
    own_method = {"solver", "addons"} & given.keys() or ("generator" in given and is_none(given["generator"]))
    new_classes = given.get("scenario", "class") == "class" and not (options.moves_pixels or options.epsilon)
    return asked and channels == 3 and max(sides) <= SMALL_SIDE and new_classes and not own_method
