"""Holding weights back. Masking a gradient is not enough: momentum and weight decay still move them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import Tensor

from gr_framework import Classifier, Lesson


@contextmanager
def held_back(holds: Iterable[tuple[Tensor, Tensor | float]]) -> Iterator[None]:
    """Undo this share of each tensor's update. A share of 1 restores it bit for bit."""
    saved = [(tensor.detach(), tensor.detach().clone(), share) for tensor, share in holds]
    yield
    for tensor, before, share in saved:
        tensor.lerp_(before, share)


def shared_parameters(classifier: Classifier) -> list[Tensor]:
    """Those that learn, below the head."""
    solver = classifier.solver
    head = set(solver.head.parameters())
    return [parameter for parameter in solver.parameters() if parameter.requires_grad and parameter not in head]


def old_head(lesson: Lesson) -> list[Tensor]:
    return [parameter[: lesson.syllabus.old_outputs] for parameter in lesson.classifier.solver.head.parameters()]
