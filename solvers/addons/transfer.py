"""The baselines of the LwF paper, which limit what later tasks may change."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from torch import Tensor, nn

from gr_framework import Addon, Classifier, Fraction, Lesson, Plan
from solvers.addons.updates import held_back, old_head, shared_parameters


class Transfer(Addon):
    """From the second task on, shared layers get only part of each update."""

    needs_old_rows = True
    freezes_statistics = True

    def holds(self, lesson: Lesson) -> list[tuple[Tensor, float]]:
        raise NotImplementedError

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the shared layers' updates"}

    def begin_task(self, lesson: Lesson) -> Plan:
        return Plan(freeze_statistics=self.freezes_statistics and lesson.task > 0)

    @contextmanager
    def around_update(self, lesson: Lesson, step: int) -> Iterator[None]:
        holds = self.holds(lesson) if lesson.task else []
        if lesson.classifier.scenario == "task":  # otherwise the head is one, and must stay free
            holds += [(tensor, 1) for tensor in old_head(lesson)]
        with held_back(holds):
            yield


class FeatureExtraction(Transfer):
    """Trains only the head."""

    def holds(self, lesson: Lesson) -> list[tuple[Tensor, float]]:
        return [(parameter, 1) for parameter in shared_parameters(lesson.classifier)]


class FinetuneFC(Transfer):
    """Trains only the fully connected layers."""

    def holds(self, lesson: Lesson) -> list[tuple[Tensor, float]]:
        free: set[Tensor] = set()
        for previous, layer in pairwise(lesson.classifier.solver.modules()):
            normalises_linear = isinstance(layer, nn.BatchNorm1d) and isinstance(previous, nn.Linear)
            if isinstance(layer, nn.Linear) or normalises_linear:
                free.update(layer.parameters())
        return [(parameter, 1) for parameter in shared_parameters(lesson.classifier) if parameter not in free]


class SlowShared(Transfer):
    """Trains the shared layers at a lower learning rate."""

    class Config(Transfer.Config):
        rate: Fraction = 0.1

    config: Config
    freezes_statistics = False

    def holds(self, lesson: Lesson) -> list[tuple[Tensor, float]]:
        return [(parameter, 1 - self.config.rate) for parameter in shared_parameters(lesson.classifier)]
