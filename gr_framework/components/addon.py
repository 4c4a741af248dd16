from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from gr_framework.components.classifier import Classifier, Output
from gr_framework.components.component import Component
from gr_framework.components.lesson import Lesson
from gr_framework.components.step import Step
from gr_framework.data.syllabus import Syllabus
from gr_framework.options import Scenario
from gr_framework.training.loop import Terms
from gr_framework.training.rows import Rows


@dataclass(frozen=True)
class Plan:
    """What an add-on asks of the solver's training on one task."""

    held_out: Tensor | None = None  # positions among the lesson's rows that must not be trained on
    stored: Rows | None = None  # real rows of earlier tasks
    supervised: float = 1.0  # scales the loss on labels and replay
    freeze_statistics: bool = False  # BatchNorm keeps the statistics that it has
    average: float = 0.0  # the least decay of the solver's running average of weights


class Addon(Component):
    """A solver-side method. Override the hooks that it needs."""

    adjustable: ClassVar[tuple[str, ...] | None] = None
    scenarios: ClassVar[tuple[Scenario, ...]] = ("class", "domain", "task")
    scenario_reason: ClassVar[str] = "it is not made for that"
    needs_old_rows: ClassVar[bool] = False  # known to fail in class-IL unless old classes are shown
    terms: tuple[str, ...] = ()  # names of the loss terms, from the second task on

    def owns(self, classifier: Classifier) -> set[str]:
        """Roles that only one add-on can have, such as "the exemplars" or "the readout"."""
        return set()

    def check(self, classifier: Classifier, syllabus: Syllabus) -> None:
        """Raise `ScholarError` if this classifier cannot learn all of `syllabus`."""

    def build(self, classifier: Classifier) -> None:
        """Create state, once the solver's network exists. This also runs before a saved state is loaded."""

    def begin_task(self, lesson: Lesson) -> Plan:
        return Plan()

    def gate(self, site: int, activations: Tensor, tasks: Tensor, step: int | None) -> Tensor:
        """Change the activations at a site. `step` is None outside training."""
        return activations

    def loss(self, step: Step) -> Terms:
        """Named scalars to add to the solver's loss."""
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
