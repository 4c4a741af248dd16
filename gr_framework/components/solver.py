from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from gr_framework.components.backbone import Backbone
from gr_framework.components.classifier import Classifier
from gr_framework.components.descent import descend
from gr_framework.components.lesson import Lesson
from gr_framework.data.inputs import DataSpec
from gr_framework.data.syllabus import Renumbering, Syllabus
from gr_framework.errors import ScholarError
from gr_framework.options import Options
from gr_framework.training.layers import GrowingLinear


class Solver(Backbone, ABC):
    """A network under a linear head that grows with the classes: write `build` and `features`."""

    needs_likelihood: ClassVar[bool] = False  # whether it classifies by the generator's `log_likelihood`

    def initialise(self) -> None:
        """Fetch starting weights. Called once before the first task, and not when a checkpoint is loaded."""

    def check(self, classifier: Classifier, syllabus: Syllabus) -> None:
        """Raise `ScholarError` if this solver cannot learn all of `syllabus`."""

    def fit(self, lesson: Lesson) -> None:
        """Learn the task. By default, that is gradient descent on the replay mix, with the add-ons."""
        descend(lesson)

    def novelty(self, features: Tensor, classifier: Classifier) -> Tensor:
        """Optional. For each row, the share of unseen rows of known classes that look less strange than it."""
        raise NotImplementedError

    @property
    def has_novelty(self) -> bool:
        return type(self).novelty is not Solver.novelty

    def set_up(self, spec: DataSpec) -> None:
        if len(spec.shape) != 3 and (needs_images := self.config.geometric):
            raise ScholarError(f"solver.{needs_images[0]} needs images, not vectors; set it to 0")
        if not (features := self.build(spec)):
            raise ScholarError(f"{type(self).__name__}.build must return the number of features")
        self.head = GrowingLinear(features)

    def grow(self, outputs: int) -> None:
        self.head.grow(outputs)


class ClosedFormSolver(Solver):
    """A solver with no head, no training options and no add-ons: write `fit` and `logits`."""

    class Config(Options):
        pass

    config: Any
    adjustable: ClassVar[tuple[str, ...]] = ()

    def build(self, spec: DataSpec) -> None:
        """Create buffers, or raise `ScholarError` for data that the solver cannot take."""

    def features(self, x: Tensor) -> Tensor:
        return x.flatten(1)

    @abstractmethod
    def fit(self, lesson: Lesson) -> None:
        """Take in `lesson.rows`, and keep what earlier tasks gave."""

    @abstractmethod
    def logits(self, features: Tensor, classifier: Classifier) -> Tensor:
        """(n, features) -> (n, outputs)."""

    def renumber(self, change: Renumbering) -> None:
        if change.conditions.min() < 0:
            raise ScholarError(f"{type(self).__name__} cannot drop a class, because it has no `renumber`")

    def set_up(self, spec: DataSpec) -> None:
        self.build(spec)

    def grow(self, outputs: int) -> None:
        pass
