"""`--from`: the run to go on from, and how the new data differ from what it learned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gr_framework import registry
from gr_framework.config.schema import Config, DataOptions
from gr_framework.config.settings import Settings, flatten
from gr_framework.data.dataset import Dataset
from gr_framework.data.holdout import Source, Subset
from gr_framework.data.labels import Label
from gr_framework.data.ledger import Ledger
from gr_framework.errors import ScholarError
from gr_framework.runs.finished import checkpoint_key, learned_rows, require_finished
from gr_framework.scholar import checkpoint
from gr_framework.scholar.scholar import Scholar


@dataclass(frozen=True)
class Update:
    ledger: Ledger = field(default_factory=Ledger)  # of the rows that stay learned
    repeated: int = 0  # rows left out, because they were learned already
    relabelled: Counter[tuple[str, str]] = field(default_factory=Counter)  # rows, by their old and their new class
    forgotten: Sequence[str] = ()  # classes whose rows mostly came again under other labels


@dataclass(frozen=True)
class Parent:
    folder: Path
    manifest: checkpoint.Manifest

    @property
    def tasks(self) -> int:
        return self.manifest.tasks

    @property
    def classes(self) -> list[Label]:
        return list(dict.fromkeys(condition.label for condition in self.manifest.conditions))

    @property
    def key(self) -> str:
        return checkpoint_key(self.manifest)

    @property
    def settings(self) -> Settings:
        """What a run inherits."""
        manifest, parts = self.manifest, self.manifest.parts
        settings: dict[str, Any] = {"generator": None, "scenario": manifest.scenario, "seed": manifest.seed}
        settings |= {part.kind: part.name for part in parts if part.kind != "addon"}
        settings |= dict(manifest.privacy or {})
        settings["encoder"] = [part.name for part in parts if part.kind == "encoder"]
        settings["addons"] = [part.name for part in parts if part.kind == "addon"]
        options = {part.name: part.options for part in parts}
        if manifest.format < checkpoint.FORMAT:  # reading its tensors brings its options up to date
            options = {name: own for _, name, own in checkpoint.read_parts(manifest, self.folder)[0]}
        sections = {registry.section_of(name): own for name, own in options.items()}
        return settings | flatten({"replay": dict(manifest.replay), **sections})

    def load(self, config: Config) -> Scholar:
        """`open_parent` has checked that its code is trusted."""
        return Scholar.load(self.folder, self.tasks, solver=config.module, device=config.run.device, trust_code=True)

    def compare(self, sources: Sequence[Source], datasets: Sequence[Dataset]) -> tuple[list[Source], Update]:
        """The sources without the rows that were learned already, and what else they change."""
        ledger = learned_rows(self.folder, self.tasks, datasets[0])
        splits = {id(part.split): part.split for source in sources for part in (source.train, source.test)}
        earlier = {key: ledger.learned_as(split) for key, split in splits.items()}
        relabelled: Counter[tuple[str, str]] = Counter()
        if self.manifest.scenario != "task":  # where each task may ask its own question of the same rows
            for split in (source.train.split for source in sources):
                pairs = zip(earlier[id(split)], map(str, split.y.tolist()), strict=True)
                relabelled.update((old, new) for old, new in pairs if old not in ("", new))
        forgotten = _mostly_relabelled(ledger, relabelled) if self.manifest.scenario == "class" else []
        for labels in earlier.values():
            labels[np.isin(labels, forgotten)] = ""

        def learned_as(part: Subset) -> np.ndarray:
            return earlier[id(part.split)][part.rows]

        fresh, repeated = [], 0
        for source in sources:
            train = source.train[learned_as(source.train) != source.train.y.astype(str)]
            test = source.test[learned_as(source.test) == ""]
            repeated += len(source.train) - len(train) + len(source.test) - len(test)
            if not train and source.scored_on == "held-out" and len(test) < len(source.test):
                train, test = test, train  # the parent learned its hold-out, and the few new rows fell into this one
            if not train:
                raise ScholarError(
                    f"{self.folder} has learned the training rows of {source.name} already; give new data"
                )
            present = set(train.y.tolist())
            classes = [label for label in source.classes if label in present]
            fresh.append(replace(source, classes=classes, train=train, test=test))
        kept = ledger.without(forgotten).model_copy(update={"ancestors": [*ledger.ancestors, self.key]})
        return fresh, Update(kept, repeated, relabelled, forgotten)


def open_parent(options: DataOptions, trust_code: bool, has_data: bool) -> Parent | None:
    if options.parent is None:
        if options.after_task:
            raise ScholarError("--after-task picks a task of the run to go on from; add --from")
        return None
    folder = Path(options.parent).expanduser()
    require_finished(folder, options.after_task)
    manifest = checkpoint.read_manifest(folder, options.after_task)
    checkpoint.require_trust(manifest, trust_code)
    if not has_data:
        raise ScholarError("--from needs the new data to learn; add --data")
    if options.moves_pixels:
        raise ScholarError(f"--from would repeat the parent's {options.stream} tasks; train them all in one run")
    return Parent(folder.resolve(), manifest)


def _mostly_relabelled(ledger: Ledger, relabelled: Counter[tuple[str, str]]) -> list[str]:
    learned: Counter[str] = Counter()
    moved: Counter[str] = Counter()
    for entry in ledger.entries:
        learned[entry.label] += entry.rows
    for (old, _), rows in relabelled.items():
        moved[old] += rows
    return [label for label, rows in moved.items() if rows > learned[label] / 2]
