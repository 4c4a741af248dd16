"""Run folders of format 1, whose history.json has no format number.

They held rows out by position, kept no record of the rows that they learned, and hashed their data another way.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gr_framework.config.settings import Settings, read_config
from gr_framework.data.cache import content_key
from gr_framework.data.dataset import Dataset
from gr_framework.data.images import ImageFiles
from gr_framework.files import read_json


def is_run(folder: Path) -> bool:
    history = read_json(path) if (path := folder / "history.json").is_file() else None
    return isinstance(history, dict) and "identity" in history and "format" not in history


def as_it_was_read(dataset: Dataset) -> Dataset:
    train, test = replace(dataset.train, tasks=None), dataset.test and replace(dataset.test, tasks=None)
    return replace(dataset, train=train, test=test, validation=None)


def component_settings(run: Path, preset: str | None) -> Settings:
    """The run's components and their options, which stand in for a preset that may have changed since."""
    saved = read_config(run / "config.yaml") if (run / "config.yaml").exists() else {}
    if saved.get("preset") != (preset or "none"):
        return {}
    options = {key: value for key, value in saved.items() if "." in key and not key.startswith("wandb.")}
    return options | {"solver": saved.get("solver")}


def was_trained_on(run: Path, dataset: Dataset, parent: str | None) -> bool:
    return bool(read_json(run / "history.json")["identity"].get("data or parent") == fingerprint(dataset, parent))


def fingerprint(dataset: Dataset, parent: str | None) -> str:
    pieces: list[object] = []
    for split in filter(None, (dataset.train, dataset.test)):
        is_files = isinstance(split.x, ImageFiles)
        pieces += [split.y, content_key(path.read_bytes() for path in split.x.paths) if is_files else split.x]
    manifests = sorted(Path(parent).glob("checkpoints/task-*.json")) if parent else []
    return content_key([content_key(pieces), _as_printed(read_json(manifests[-1])).encode() if manifests else None])


def _as_printed(manifest: Mapping[str, Any]) -> str:
    """A parent was hashed as the `repr` of its manifest."""

    class Call:
        def __init__(self, kind: str, fields: Mapping[str, Any]) -> None:
            self.text = f"{kind}({', '.join(f'{name}={value!r}' for name, value in fields.items())})"

        def __repr__(self) -> str:
            return self.text

    conditions = (dict(zip(("task", "label", "rows"), row, strict=False)) for row in manifest["conditions"])
    printed = {
        "spec": Call("DataSpec", manifest["spec"] | {"shape": tuple(manifest["spec"]["shape"])}),
        "conditions": tuple(Call("Condition", condition) for condition in conditions),
        "replay": Call("Replay", manifest["replay"]),
        "parts": [Call("Part", part) for part in manifest["parts"]],
    }
    return repr(Call("Manifest", {**manifest, **printed}))
