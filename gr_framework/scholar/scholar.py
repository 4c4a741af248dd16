from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gr_framework import registry
from gr_framework.components.network import with_module
from gr_framework.components.privacy import require_new_classes
from gr_framework.config.resolution import resolve
from gr_framework.config.settings import flatten, preset_layers
from gr_framework.console import some, warn
from gr_framework.data.dataset import respell
from gr_framework.data.labels import Label, index_labels
from gr_framework.data.objects import by_columns, column_names, labelled
from gr_framework.data.syllabus import Syllabus
from gr_framework.devices import full_width_products
from gr_framework.errors import ScholarError, unknown
from gr_framework.randomness import seeded
from gr_framework.scholar import checkpoint, door, edits, outside, teaching
from gr_framework.scholar.assembly import memory_errors
from gr_framework.scholar.base import ScholarBase
from gr_framework.scholar.results import Images, Predictions
from gr_framework.training.feeds import spread
from gr_framework.training.monitor import Monitor, Progress
from gr_framework.training.rows import Rows


class Scholar(ScholarBase):
    """A generator paired with a solver (Shin et al. 2017). It learns one task at a time."""

    @classmethod
    def from_preset(cls, name: str, **settings: Any) -> Self:
        """An untrained scholar with a preset's components. `settings` are those of `train`."""
        return cls(**resolve(preset_layers(name), flags=flatten(settings), strict=False).scholar_arguments())

    @classmethod
    def from_classifier(
        cls, module: nn.Module, classes: Sequence[Label], shape: Sequence[int], **settings: Any
    ) -> Self:
        """A scholar whose first task is what `module` knows: it maps images of `shape`, in 0..1, to logits."""
        x, labels = outside.trial_images(shape), np.asarray(classes).tolist()
        body, head = outside.split_classifier(module, labels, x)
        scholar = cls.from_preset("outside-classifier", **settings | {"solver": body})
        if scholar.generator and not scholar.generator.follows_solver:
            raise ScholarError("only inversion can replay classes whose rows it never saw; leave out generator=")
        scholar.prepare(x, [0, 1])
        scholar.classifier.syllabus = scholar.syllabus.with_task(labels, [outside.ASSUMED_ROWS] * len(labels))
        scholar.solver.grow(len(labels))
        scholar.solver.head.load_state_dict({"bias": torch.zeros(len(labels))} | head.state_dict())
        return scholar

    def __repr__(self) -> str:
        parts = [self.generator, self.solver, *filter(None, [self.addons])]
        settings = {"encoder": None if self.encoder.invertible else self.encoder, "scenario": self.scenario}
        shown = [*map(repr, parts), *(f"{name}={value!r}" for name, value in settings.items() if value is not None)]
        learned = f"{self.syllabus.tasks} tasks, {len(self.classes)} classes: {some(self.classes, 12)}"
        return f"<Scholar({', '.join(shown)}): {learned if self.syllabus.tasks else 'nothing learned yet'}>"

    @full_width_products()
    def learn(self, x: Any, y: Any = None, monitor: Monitor | None = None, *, new_rows: bool = False) -> None:
        """Learn a task from inputs and labels, or from a data set. If that fails, the scholar is as before.

        A private scholar learns more of a known class only on your word, `new_rows`, that no row comes again.
        """
        x, columns = by_columns(x, self.spec), column_names(x)
        x, y = door.distinct_rows(x, y) if self.privacy else labelled(x, y)
        labels, classes = index_labels(y, len(x))
        if alike := [label for label, name in respell(labels, self.classes).items() if name != label]:
            warn(f"learned as new, though only letter case sets them apart from known classes: {some(alike)}")
        if self.privacy and not new_rows:
            require_new_classes(labels, self.classes)
        monitor = monitor or Progress(f"task {self.syllabus.tasks + 1} ")
        with self._undone_on_failure(), memory_errors("learning", "lower the batch size or the networks' sizes"):
            counts = [1] * len(labels) if self.privacy else classes.bincount().tolist()
            self.prepare(x, y, Progress("encoder's "), columns)
            self.check(self.syllabus.with_task(labels, counts))
            rows = Rows(self._encoded(x), classes.to(self.device) + len(self.syllabus.conditions))
            rows = rows[torch.cat(rows.groups())]  # how classes were interleaved must not matter
            if release := self.privacy and door.released(rows, self, monitor):
                counts = release.counts.long().tolist()
            teaching.teach(self, self.syllabus.with_task(labels, counts), release or rows, monitor, self._encoded)

    def predict_proba(self, x: Any, task: int | None = None) -> Tensor:
        """(n, len(classes)). Task-IL needs the task's number, from 1."""
        scores = self.classifier.scores(*self._with_tasks(x, task))
        if len(wild := scores.isnan().any(1).nonzero()):
            raise ScholarError(f"row {int(wild[0])} of the inputs is too large to classify")
        return scores.softmax(1).cpu()

    def predict(self, x: Any, task: int | None = None) -> Predictions:
        return Predictions(self.classes[output] for output in self.predict_proba(x, task).argmax(1).tolist())

    def score(self, x: Any, y: Any = None, task: int | None = None) -> float:
        """The share of these rows that get their label. Of a source with splits, the test split is scored."""
        x, y = labelled(by_columns(x, self.spec), y, "test")
        correct = self.predict(x, task) == y
        if strangers := np.setdiff1d(y.astype(str), list(map(str, self.classes))).tolist():
            warn(f"counted as wrong, because this scholar has not learned them: {some(strangers)}")
        return float(np.mean(correct))

    @torch.no_grad()
    def novelty(self, x: Any, task: int | None = None) -> Tensor:
        """(n,) in 0..1. About 5% of unseen rows of known classes are over 0.95."""
        if self.privacy:
            raise ScholarError("novelty is calibrated on real rows, so a private scholar has none; leave out --unknown")
        if not self.solver.has_novelty:
            name = registry.name_of("solver", self.solver)
            raise ScholarError(f"the solver {name} cannot tell unknown classes; train with --solver bayes")
        return self.solver.novelty(self.classifier.infer(*self._with_tasks(x, task)).features, self.classifier).cpu()

    @full_width_products()
    def sample(self, n: int, label: Label | None = None, seed: int = 0) -> Tensor:
        """`n` generated inputs, of one class or of all. Under an encoder they are its features."""
        self._require_tasks()
        if self.generator is None or (label is not None and not self.generator.conditional):
            raise ScholarError(f"this scholar has no {'conditional ' * bool(self.generator)}generator to sample from")
        wanted = torch.tensor([label is None or str(c.label) == str(label) for c in self.syllabus.conditions])
        if not wanted.any():
            raise unknown("class", str(label), map(str, self.classes))
        with seeded(seed, "sample"):
            conditions = spread(self.syllabus.mass * wanted, n).sort().values
            samples = self.encoder.decode(self.generator.draw(conditions.to(self.device))).cpu()
        return samples.as_subclass(Images) if self.encoded_spec.pixels else samples

    def forget(self, labels: Label | Collection[Label]) -> bool:
        """Become the scholar that never learned these classes. Like each edit, it returns whether that is exact."""
        with self.editing():
            return edits.forget(self, [labels] if isinstance(labels, Label) else list(labels))

    def rename(self, old: Label, new: Label) -> bool:
        """Give a class another name. If that is taken, the two classes are pooled."""
        with self.editing():
            return edits.rename(self, old, new)

    def merge(self, other: "Scholar", *, new_rows: bool = False) -> bool:
        """Take in another scholar's tasks, after its own. A class that both have is pooled."""
        if not isinstance(other, Scholar):
            raise ScholarError(f"merge takes a scholar, not a {type(other).__name__}; open a run with Scholar.load")
        other._require_tasks()
        classes = len(self.classes) + len(other.classes)
        with self.editing():
            exact = edits.merge(self, other, new_rows=new_rows)
        if (pooled := classes - len(self.classes)) and not new_rows:
            warn(f"both scholars had {pooled} of the classes, in which any rows that both learned now count twice")
        return exact

    def drop(self, labels: Collection[Label]) -> None:
        """Stop predicting and replaying classes whose rows come again. Unlike `forget`, this leaves traces."""
        if unable := [addon for addon in self.addons if not addon.merges]:
            raise ScholarError(f"{registry.name_of('addon', unable[0])} cannot drop a class")
        with self._undone_on_failure():
            teaching.renumber(self, *self.syllabus.without(labels))

    def save(self, folder: str | Path) -> None:
        self._require_tasks()
        checkpoint.require_own_folder(self, Path(folder))
        checkpoint.save(self, Path(folder))

    @classmethod
    def load(
        cls,
        folder: str | Path,
        task: int | None = None,
        *,
        solver: nn.Module | None = None,
        device: str = "auto",
        trust_code: bool = False,
    ) -> Self:
        """The scholar after its last task, or after `task`. `trust_code` lets it import plug-ins.

        If its solver was your own module, `solver` is a fresh one, which is copied and given the saved weights.
        """
        manifest = checkpoint.read_manifest(Path(folder), task)
        checkpoint.require_trust(manifest, trust_code)
        if task is None:
            checkpoint.require_finished(manifest, Path(folder))
        parts, states = checkpoint.read_parts(manifest, Path(folder))
        settings = {name: getattr(manifest, name) for name in ("replay", "scenario", "seed", "privacy")}
        described = parts if solver is None else with_module(parts, solver)
        made = [(kind, registry.find(kind, name)(**options)) for kind, name, options in described]
        scholar = cls(**registry.as_arguments(made), **settings, device=device)
        scholar.build(manifest.spec)
        scholar.classifier.syllabus = Syllabus(manifest.scenario, manifest.conditions, manifest.tasks, scholar.device)
        checkpoint.restore(scholar, manifest, states, Path(folder))
        return scholar
