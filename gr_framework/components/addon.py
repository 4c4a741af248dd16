from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import torch
from torch import Tensor

from gr_framework.components.component import Component
from gr_framework.components.lesson import Lesson
from gr_framework.components.replay import Batch
from gr_framework.errors import ScholarError
from gr_framework.options import Scenario
from gr_framework.registry import name_of
from gr_framework.training.feeds import Rows
from gr_framework.training.loop import Terms

if TYPE_CHECKING:
    from gr_framework.data.syllabus import Syllabus
    from gr_framework.scholar.scholar import Scholar


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Plan:
    """What an add-on asks of the solver's training on one task."""

    held_out: Tensor | None = None  # indices of the lesson's rows that must not be trained on
    stored: Rows | None = None  # real rows of earlier tasks
    supervised: float = 1.0  # scales the loss on labels and replay
    freeze_statistics: bool = False  # BatchNorm keeps the statistics that it has


@dataclass(frozen=True)
class Step:
    """One solver step, after its forward pass. Logits are raw: unmasked and uncorrected."""

    lesson: Lesson
    index: int
    batch: Batch
    output: Output

    @cached_property
    def teacher_output(self) -> Output:
        assert self.lesson.teacher is not None
        with torch.no_grad():
            return self.lesson.teacher.run_solver(self.batch.x, self.batch.tasks)


class Addon(Component):
    """A solver-side method. Override the hooks that it needs."""

    scenarios: ClassVar[tuple[Scenario, ...]] = ("class", "domain", "task")
    scenario_reason: ClassVar[str] = ""
    needs_old_rows: ClassVar[bool] = False  # known to fail in class-IL unless old classes are shown
    terms: tuple[str, ...] = ()  # names of the loss terms, from the second task on

    def owns(self, scholar: "Scholar") -> set[str]:
        """Roles that only one add-on can have, such as "the exemplars" or "the readout"."""
        return set()

    def check(self, scholar: "Scholar", syllabus: "Syllabus") -> None:
        """Raise `ScholarError` if this scholar cannot learn all of `syllabus`."""

    def build(self, scholar: "Scholar") -> None:
        """Create state that depends on the solver's network."""

    def begin_task(self, lesson: Lesson) -> Plan:
        return Plan()

    def gate(self, site: int, activations: Tensor, tasks: Tensor, step: int | None) -> Tensor:
        """Change the activations at a site. `step` is None outside training."""
        return activations

    def loss(self, step: Step) -> Terms:
        return {}

    @contextmanager
    def around_update(self, lesson: Lesson, step: int) -> Iterator[None]:
        """Wrap the optimiser's step. Gradients are ready on entry."""
        yield

    def end_task(self, lesson: Lesson) -> None:
        """Consolidate, with the solver in eval mode."""

    def readout(self, output: Output) -> Tensor:
        """Correct the logits, or replace them with other scores."""
        return output.logits

    def summary(self) -> Mapping[str, float]:
        """Figures to report after each task."""
        return {}


def check_compatible(scholar: "Scholar") -> None:
    """Refuse add-ons that cannot work in this scenario or with each other."""
    owners = {"the replay": "a generator (see --generator none)"} if scholar.generator else {}
    for addon in scholar.addons:
        name = name_of("addon", addon)
        if scholar.scenario not in addon.scenarios:
            fix = " or ".join(f"--scenario {scenario}" for scenario in addon.scenarios)
            raise ScholarError(f"{name} cannot run in {scholar.scenario}-IL: {addon.scenario_reason}; use {fix}")
        for role in sorted(addon.owns(scholar) | {f"the name '{name}'"}):
            if role in owners:
                raise ScholarError(f"{owners[role]} and {name} cannot be combined: each needs {role} to itself")
            owners[role] = name


def known_failures(scholar: "Scholar") -> list[str]:
    """Warnings about add-ons that will run here, but are known not to work."""
    exemplars = any("the exemplars" in addon.owns(scholar) for addon in scholar.addons)
    if scholar.scenario != "class" or scholar.generator or exemplars:
        return []
    return [
        f"{name_of('addon', addon)} alone is known to fail in class-IL, where old and new classes are "
        "never seen together; add a generator or rehearsal"
        for addon in scholar.addons
        if addon.needs_old_rows
    ]
