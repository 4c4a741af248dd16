import copy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, get_args

import torch
from torch import Tensor

from gr_framework import registry
from gr_framework.components.addon import Addon, Output, check_compatible
from gr_framework.components.component import Component
from gr_framework.components.descent import teach_solver
from gr_framework.components.encoder import Encoder
from gr_framework.components.generator import Generator
from gr_framework.components.lesson import Lesson
from gr_framework.components.raw import Raw
from gr_framework.components.solver import Solver
from gr_framework.data.inputs import DataSpec, Encoded, as_float, conform, describe, in_batches
from gr_framework.data.labels import Label, index_labels
from gr_framework.data.syllabus import Syllabus
from gr_framework.devices import choose_device, copy_from_first_rank, full_width_products
from gr_framework.errors import ScholarError, unknown
from gr_framework.options import Replay, Scenario
from gr_framework.randomness import seeded
from gr_framework.scholar import checkpoint
from gr_framework.scholar.encoding import encode
from gr_framework.training.feeds import Rows, spread
from gr_framework.training.layers import GrowingLinear
from gr_framework.training.monitor import Monitor


class Scholar:
    """A generator paired with a solver (Shin et al. 2017). It learns one task at a time."""

    def __init__(
        self,
        generator: Generator | None,
        solver: Solver,
        addons: Sequence[Addon] = (),
        *,
        replay: Replay | None = None,
        encoder: Encoder | None = None,
        scenario: Scenario = "class",
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        if scenario not in get_args(Scenario):
            raise unknown("scenario", scenario, get_args(Scenario))
        # Copies, so that one component can be given to several scholars.
        self.generator, self.solver, self.addons = copy.deepcopy((generator, solver, list(addons)))
        self.encoder, self.replay = copy.deepcopy(encoder or Raw()), replay or Replay()
        self.scenario, self.seed, self.device = scenario, int(seed), choose_device(str(device))
        self.syllabus = Syllabus(scenario, device=self.device)
        self.spec: DataSpec | None = None
        check_compatible(self)
        if generator and not generator.conditional and (self.replay.symmetry or self.replay.labels == "condition"):
            raise ScholarError("an unconditional generator needs replay.symmetry=0 and replay.labels=soft or hard")

    @classmethod
    def assemble(cls, parts: Iterable[tuple[registry.Kind, str, Mapping[str, Any]]], **settings: Any) -> Self:
        """A scholar from each component's kind, name and options."""
        made = [(kind, registry.find(kind, name)(**options)) for kind, name, options in parts]
        single, addons = dict(made), [component for kind, component in made if kind == "addon"]
        return cls(single.get("generator"), single["solver"], addons, encoder=single["encoder"], **settings)

    @full_width_products()
    def learn(self, x: Any, y: Any, monitor: Monitor | None = None) -> None:
        """Learn a task from inputs and their labels. If that fails, the scholar is as before."""
        labels, classes = index_labels(y, len(x))
        before = self._copy(share_encoder=self.spec is not None)
        try:
            syllabus = self.syllabus.with_task(labels, classes.bincount().tolist())
            self.prepare(x, y)
            self.check(syllabus)
            teacher = self._copy().freeze() if self.syllabus.tasks else None
            self.syllabus = syllabus
            rows = Rows(self.encode(x).values.to(self.device), classes.to(self.device) + syllabus.old_conditions)
            rows = rows[torch.cat(rows.groups())]  # how classes were interleaved must not matter
            lesson = Lesson(self, teacher, rows, monitor or Monitor())
            if self.generator:
                with seeded(*lesson.key, "generator"):
                    self.generator.learn(lesson)
                copy_from_first_rank(self.generator.state_dict().values())
            teach_solver(lesson)
        except BaseException:
            vars(self).update(vars(before))
            raise

    @torch.no_grad()
    def predict_proba(self, x: Any, task: int | None = None) -> Tensor:
        """(n, len(classes)). Task-IL needs the task's number, from 1."""
        self._require_tasks()
        if self.scenario == "task" and not 1 <= (task or 0) <= self.syllabus.tasks:
            raise ScholarError(f"a task-IL scholar needs the task, from 1 to {self.syllabus.tasks}")
        inputs = self.encode(x).values
        tasks = torch.full((len(inputs),), (task or self.syllabus.tasks) - 1, device=self.device)
        return self.scores(inputs, tasks).softmax(1).cpu()

    def predict(self, x: Any, task: int | None = None) -> list[Label]:
        return [self.classes[output] for output in self.predict_proba(x, task).argmax(1).tolist()]

    @full_width_products()
    def sample(self, n: int, label: Label | None = None, seed: int = 0) -> Tensor:
        """`n` generated inputs, of one class or of all. Under an encoder they are its features."""
        self._require_tasks()
        if self.generator is None or (label is not None and not self.generator.conditional):
            raise ScholarError(
                f"this scholar has no {'conditional ' if self.generator else ''}generator to sample from"
            )
        wanted = torch.tensor([label is None or str(c.label) == str(label) for c in self.syllabus.conditions])
        if not wanted.any():
            raise unknown("class", str(label), map(str, self.classes))
        with seeded(seed, "sample"):
            conditions = spread(self.syllabus.mass * wanted, n).sort().values
            return self.encoder.decode(self.generator.draw(conditions.to(self.device))).cpu()

    def save(self, folder: str | Path) -> None:
        self._require_tasks()
        checkpoint.save(self, Path(folder))

    @classmethod
    def load(
        cls, folder: str | Path, task: int | None = None, *, device: str = "auto", trust_code: bool = False
    ) -> "Scholar":
        """The scholar after its last task, or after `task`. `trust_code` lets it import plug-ins."""
        return checkpoint.load(cls, Path(folder), task, device, trust_code)

    @property
    def classes(self) -> list[Label]:
        return self.syllabus.outputs

    @property
    def parts(self) -> dict[str, Component]:
        named = {"encoder": self.encoder, "generator": self.generator, "solver": self.solver}
        addons = {f"addon{index}": addon for index, addon in enumerate(self.addons)}
        return {name: part for name, part in (named | addons).items() if part is not None}

    @property
    def stored_real_samples(self) -> int:
        return sum(part.stored_real_samples for part in self.parts.values())

    def check(self, syllabus: Syllabus) -> None:
        """Raise `ScholarError` now if an add-on could not get through `syllabus`."""
        for addon in self.addons:
            addon.check(self, syllabus)

    def build(self, spec: DataSpec) -> None:
        """Create every network for inputs of this kind."""
        self.spec = spec
        with seeded(self.seed, "build encoder"):
            self.encoded_spec = spec = self.encoder.build(spec)
        if len(spec.shape) != 3 and (needs_images := self.solver.config.geometric):
            raise ScholarError(f"solver.{needs_images[0]} needs images, not vectors; set it to 0")
        if self.generator:
            with seeded(self.seed, "build generator"):
                self.generator.set_up(spec)
        with seeded(self.seed, "build solver"):
            self.solver.head = GrowingLinear(self.solver.build(spec))
        for addon in self.addons:
            with seeded(self.seed, "build", type(addon).__name__):
                addon.build(self)
        for part in self.parts.values():
            part.to(self.device).eval()

    @full_width_products()
    def prepare(self, x: Any, y: Any, monitor: Monitor | None = None) -> None:
        """On the first task, build the networks and fit the encoder."""
        if self.spec is None:
            spec = describe(x, self.encoder.image_shape)
            self.build(spec)
            inputs = conform(x, spec, any_size=self.encoder.image_shape is not None)
            with seeded(self.seed, "encoder"):
                self.encoder.learn(inputs, index_labels(y, len(x))[1], self.seed, monitor or Monitor())
            copy_from_first_rank(self.encoder.state_dict().values())

    @full_width_products()
    def encode(self, x: Any, cache: bool = False) -> Encoded:
        """Inputs as the generator and the solver see them. `cache` keeps an encoder's features on disk."""
        if isinstance(x, Encoded):
            return x
        assert self.spec is not None
        inputs = conform(x, self.spec, any_size=self.encoder.image_shape is not None)
        if self.encoded_spec.pixels and self.encoder.invertible:
            return Encoded(inputs if isinstance(inputs, Tensor) else torch.cat(list(in_batches(inputs, 256))))
        cache = cache and not self.encoder.invertible
        return Encoded(encode(self.encoder, inputs, self.encoded_spec, self.device, cache))

    def run_solver(self, x: Tensor, tasks: Tensor, step: int | None = None) -> Output:
        """Features and raw logits of encoded float rows, through the add-ons' gates."""

        def gate(site: int, activations: Tensor) -> Tensor:
            for addon in self.addons:
                activations = addon.gate(site, activations, tasks, step)
            return activations

        features = self.solver.features(x, gate)
        return Output(features, self.solver.head(features, self.syllabus.heads if step is None else None))

    @torch.no_grad()
    @full_width_products()
    def infer(self, x: Tensor, tasks: Tensor) -> Output:
        """`run_solver` on any number of encoded rows, without gradients."""
        pieces = zip(x.split(256), tasks.split(256), strict=True)
        outputs = [self.run_solver(as_float(rows.to(self.device)), task) for rows, task in pieces]
        return Output(*map(torch.cat, zip(*outputs, strict=True)))

    def read_out(self, output: Output) -> Tensor:
        for addon in self.addons:
            output = Output(output.features, addon.readout(output))
        return output.logits

    def scores(self, x: Tensor, tasks: Tensor) -> Tensor:
        """The logits that predictions come from."""
        return self.syllabus.within_task(self.read_out(self.infer(x, tasks)), tasks)

    def freeze(self) -> "Scholar":
        for part in self.parts.values():
            part.requires_grad_(False)
        return self

    def _copy(self, share_encoder: bool = True) -> "Scholar":
        return copy.deepcopy(self, {id(self.encoder): self.encoder} if share_encoder else None)

    def _require_tasks(self) -> None:
        if not self.syllabus.tasks:
            raise ScholarError("this scholar has not learned a task yet")
