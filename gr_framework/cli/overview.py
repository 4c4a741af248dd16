"""`scholar list` and `scholar info`."""

import inspect
import shlex
from pathlib import Path
from typing import Any, get_args

from gr_framework import registry
from gr_framework.config.schema import Wandb
from gr_framework.config.settings import preset_names, preset_summary
from gr_framework.console import say, show_table, some
from gr_framework.data.cache import cache_root
from gr_framework.data.sources import data_root
from gr_framework.errors import unknown
from gr_framework.options import Replay
from gr_framework.runs.finished import LEDGER, saved_options, shortfall
from gr_framework.scholar.checkpoint import read_manifest
from gr_framework.scholar.compression import Compression

KINDS: tuple[registry.Kind, ...] = get_args(registry.Kind)


def list_everything() -> None:
    rows = [("preset", name, preset_summary(name)) for name in preset_names()]
    for kind in KINDS:
        for name in registry.installed(kind):
            rows.append((kind, name, (inspect.getdoc(registry.find(kind, name)) or "").partition("\n")[0]))
    show_table(("Kind", "Name", "What it is"), rows)


def list_options(name: str) -> None:
    core: dict[str, Any] = {"replay": Replay, "wandb": Wandb, "distill": Compression}
    kinds = {known: kind for kind in KINDS for known in registry.installed(kind)}
    if name not in (*core, *kinds) and ":" not in name:
        raise unknown("section", name, [*core, *kinds])
    options = core.get(name) or (registry.find(kinds[name], name) if name in kinds else registry.load(name)).Config
    rows = [
        (f"--{registry.section_of(name)}.{option}", _typed(field.default), ", ".join(_choices(field.annotation)))
        for option, field in sorted(options.model_fields.items())
    ]
    show_table(("Option", "Default", "Choices"), rows)


def describe_run(run: Path) -> None:
    manifest, options = read_manifest(run), saved_options(run)
    classes = list(dict.fromkeys(str(condition.label) for condition in manifest.conditions))
    say(f"{run}: {manifest.tasks} tasks, {manifest.scenario}-IL, checkpoint format {manifest.format}")
    if progress := shortfall(run):
        say(f"Unfinished: it has learned {progress}.")
    say(f"{len(classes)} classes: {some(classes, 200)}")
    say(f"Input: {'pixels' if manifest.spec.pixels else 'values'} of shape {manifest.spec.shape}")
    if options and options.parent:
        say(f"Continued from: {options.parent}")
    rows = []
    for part in manifest.parts:
        size = sum((run / name).stat().st_size for name, _ in part.files)
        rows.append((part.kind, part.name, f"{size / 1e6:.2f}", part.real_samples))
    show_table(("Part", "Name", "MB", "Real samples"), rows)
    stored = sum(part.real_samples for part in manifest.parts)
    leaks = manifest.privacy.statement if manifest.privacy else "A generator can still leak what it learned from."
    say(f"Real samples stored: {stored}. {leaks}")
    if (run / LEDGER).exists():
        say(f"{LEDGER} holds hashes, which tell whether a given row was learned.")
    if (run / "samples" / "real.png").exists():
        say("samples/real.png and report.html show a few real images.")


def describe_caches() -> None:
    size = sum(file.stat().st_size for file in cache_root().rglob("*") if file.is_file())
    say(f"Built-in data sets: {data_root()} (set SCHOLAR_DATA to move them)")
    say(f"Cached features and judges: {cache_root()}, {size / 1e6:.1f} MB (set SCHOLAR_CACHE to move them)")
    say(f"To clear the cache: rm -r {shlex.quote(str(cache_root()))}")


def _typed(default: Any) -> str:
    return ",".join(map(str, default)) if isinstance(default, tuple) else str(default).lower()


def _choices(annotation: Any) -> list[str]:
    return (
        [annotation]
        if isinstance(annotation, str)
        else [name for part in get_args(annotation) for name in _choices(part)]
    )
