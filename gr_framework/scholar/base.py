import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, get_args

import torch
from torch import Tensor, nn

from gr_framework.components.addon import Addon
from gr_framework.components.classifier import Classifier
from gr_framework.components.compatibility import check_compatible
from gr_framework.components.component import Component
from gr_framework.components.encoder import Encoder
from gr_framework.components.generator import Generator
from gr_framework.components.joined import members_of
from gr_framework.components.network import as_solver
from gr_framework.components.neural import NeuralGenerator
from gr_framework.components.privacy import Privacy, check_continued, check_private, private_form
from gr_framework.components.solver import ClosedFormSolver, Solver
from gr_framework.data.inputs import DataSpec, Encoded, conform
from gr_framework.data.labels import Label
from gr_framework.data.objects import by_columns, unlabelled
from gr_framework.data.public import require_stated_scale
from gr_framework.data.syllabus import Syllabus
from gr_framework.devices import choose_device, full_width_products
from gr_framework.errors import ScholarError, unknown
from gr_framework.options import Replay, Scenario
from gr_framework.randomness import seeded
from gr_framework.scholar.assembly import (
    first_difference,
    fixed_options,
    own_copy,
    own_encoder,
    within_memory,
)
from gr_framework.scholar.encoding import build_encoder, encode, fit_encoder, input_spec
from gr_framework.training.monitor import Monitor


class ScholarBase:
    """What a scholar is made of, and how that is built. `Scholar` adds what users call."""

    def __init__(
        self,
        generator: Generator | str | None,
        solver: Solver | nn.Module | str,
        addons: Sequence[Addon | str] = (),
        *,
        replay: Replay | None = None,
        encoder: Encoder | str | Sequence[Encoder | str] | None = None,
        scenario: Scenario = "class",
        seed: int = 0,
        device: str = "auto",
        privacy: Privacy | None = None,
    ) -> None:
        if scenario not in get_args(Scenario):
            raise unknown("scenario", scenario, get_args(Scenario))
        self.generator: Generator | None = None if generator is None else own_copy("generator", generator)
        if privacy and (form := private_form(type(self.generator))):
            self.generator = own_copy("generator", form)
        self.solver: Solver = own_copy("solver", as_solver(solver))
        listed = [addons] if isinstance(addons, str | Addon) else addons
        self.addons: list[Addon] = [own_copy("addon", addon) for addon in listed]
        self.encoder = own_encoder(encoder)
        self.replay, self.scenario, self.seed = replay or Replay(), scenario, int(seed)
        self.device = choose_device(str(device))
        self.classifier = Classifier(self.solver, self.addons, self.generator, Syllabus(scenario, device=self.device))
        self.spec: DataSpec | None = None  # of the user's inputs
        self.lineage: set[str] = set()  # the checkpoints that it was loaded from or saved as
        self._privacy = privacy
        if privacy:
            check_private(self.classifier, self.encoder)
        check_compatible(self.classifier, self.replay)

    @property
    def classes(self) -> list[Label]:
        return self.syllabus.outputs

    @property
    def stored_real_samples(self) -> int:
        return sum(part.stored_real_samples for part in self.parts.values())

    @property
    def privacy(self) -> Privacy | None:
        """The guarantee. You may weaken it, or end it with None."""
        return self._privacy

    @privacy.setter
    def privacy(self, privacy: Privacy | None) -> None:
        if self.spec:
            check_continued(self._privacy, privacy)
        self._privacy = privacy

    # The rest is for runs, which check and encode a whole stream before they learn any of it.

    @property
    def syllabus(self) -> Syllabus:
        return self.classifier.syllabus

    @property
    def encoded_spec(self) -> DataSpec:
        return self.classifier.spec

    @property
    def parts(self) -> dict[str, Component]:
        encoders = {f"encoder{index or ''}": member for index, member in enumerate(members_of(self.encoder))}
        named = {**encoders, "generator": self.generator, "solver": self.solver}
        addons = {f"addon{index}": addon for index, addon in enumerate(self.addons)}
        return {name: part for name, part in (named | addons).items() if part is not None}

    @property
    def has_novelty(self) -> bool:
        return self.solver.has_novelty and not self.privacy

    @property
    def closed_form(self) -> bool:
        """Whether it learns without any gradient step."""
        return isinstance(self.solver, ClosedFormSolver) and not isinstance(self.generator, NeuralGenerator)

    def adopt(self, other: Self) -> None:
        """Take another scholar's options, replay settings and seed, unless the learned state depends on them."""
        before, after = ({"scenario": each.scenario} | fixed_options(each.parts) for each in (self, other))
        if key := first_difference(before, after):
            raise ScholarError(f"--from cannot change {key} from {before.get(key)} to {after.get(key)}; leave it out")
        for mine, theirs in zip(self.parts.values(), other.parts.values(), strict=True):
            mine.config = theirs.config
        self.replay, self.seed, self.privacy = other.replay, other.seed, other.privacy

    @contextmanager
    def editing(self) -> Iterator[None]:
        """If an edit in this block fails, the scholar is as before."""
        self._require_tasks()
        with self._undone_on_failure(), full_width_products():
            yield

    def check(self, syllabus: Syllabus) -> None:
        """Raise `ScholarError` now if a component could not get through `syllabus`."""
        self.solver.check(self.classifier, syllabus)
        for addon in self.addons:
            addon.check(self.classifier, syllabus)

    def build(self, spec: DataSpec) -> None:
        """Create every network for inputs of this kind."""
        self.spec = spec
        self.build_learners(build_encoder(self.encoder, spec, self.seed, self.classifier.takes_release))

    def build_learners(self, encoded_spec: DataSpec) -> None:
        """Create all that comes after the encoder."""
        self.classifier.spec = encoded_spec
        for role, part in (("generator", self.generator), ("solver", self.solver)):
            if part:
                with seeded(self.seed, f"build {role}"), within_memory(f"the {role} {part}"):
                    part.set_up(self.encoded_spec)
        for addon in self.addons:
            with seeded(self.seed, "build", type(addon).__name__):
                addon.build(self.classifier)
        for each in self.parts.values():
            each.to(self.device).eval()
        if self.generator:
            self.generator.follow(self.classifier)

    @full_width_products()
    def prepare(self, x: Any, y: Any, monitor: Monitor | None = None, columns: tuple[str, ...] = ()) -> None:
        """On the first task, build the networks and fit the encoder. Of private rows, only the format is read."""
        if self.spec is None:
            spec = replace(input_spec(x, self.encoder, self.solver.large_images, self.privacy), columns=columns)
            self.build(spec)
            with seeded(self.seed, "initialise solver"):
                self.solver.initialise()
            fit_encoder(self.encoder, spec, None if self.privacy else (x, y), self.seed, monitor or Monitor())
        if self.privacy and self.spec and not isinstance(x, Encoded):
            require_stated_scale(x, self.spec, self.privacy.bounds)

    @full_width_products()
    def encode(self, x: Any, cache: bool = False) -> Encoded:
        """Inputs as the generator and the solver see them. `cache` keeps an encoder's features on disk."""
        if isinstance(x, Encoded):
            return x
        assert self.spec is not None
        inputs = conform(unlabelled(by_columns(x, self.spec)), self.spec, any_size=self.encoder.resizes)
        return Encoded(
            encode(self.encoder, inputs, self.encoded_spec, self.device, cache, self.classifier.takes_release)
        )

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        before = copy.deepcopy(self, {id(self.encoder): self.encoder} if self.spec else None)
        try:
            yield
        except BaseException:
            vars(self).update(vars(before))
            raise

    def _encoded(self, x: Any) -> Tensor:
        return self.encode(x).values.to(self.device)

    def _with_tasks(self, x: Any, task: int | None) -> tuple[Tensor, Tensor]:
        self._require_tasks()
        if self.scenario == "task" and not 1 <= (task or 0) <= self.syllabus.tasks:
            raise ScholarError(f"a task-IL scholar needs the task, from 1 to {self.syllabus.tasks}")
        if self.scenario == "task" and all(condition.task + 1 != task for condition in self.syllabus.conditions):
            raise ScholarError(f"every class of task {task} was forgotten; give another task")
        inputs = self.encode(x).values
        return inputs, torch.full((len(inputs),), (task or self.syllabus.tasks) - 1, device=self.device)

    def _require_tasks(self) -> None:
        if not self.classes:
            raise ScholarError("this scholar has not learned a task yet")
