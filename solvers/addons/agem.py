"""Averaged gradient episodic memory (Chaudhry et al. 2019)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from gr_framework import Lesson, ReplayRule, Step


def project(gradients: Sequence[Tensor], reference: Sequence[Tensor]) -> None:
    """Take out of `gradients`, as one vector, any part that points against `reference`."""
    agreement, length = _dot(gradients, reference), _dot(reference, reference)
    excess = agreement.clamp(max=0) / length.clamp(min=torch.finfo(length.dtype).tiny)
    torch._foreach_sub_(list(gradients), torch._foreach_mul(list(reference), excess))


class AGEM(ReplayRule):
    """Never trains on old rows, but turns each step so that it does not raise their loss."""

    def loss(self, step: Step) -> dict[str, Tensor]:
        if step.lesson.teacher is None:
            return {}
        self._reference = step.gradients(_mean(step.row_losses, step.batch.old))
        return {"new": _mean(step.row_losses, ~step.batch.old)}

    @contextmanager
    def around_update(self, lesson: Lesson, step: int) -> Iterator[None]:
        if lesson.teacher:
            pairs = zip(lesson.classifier.solver.parameters(), self._reference, strict=True)
            trained = {each.grad: reference for each, reference in pairs if each.grad is not None}
            project(list(trained), list(trained.values()))
            del self._reference
        yield


def _mean(losses: Tensor, chosen: Tensor) -> Tensor:
    return (losses * chosen).sum() / chosen.sum().clamp(min=1)


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return torch.stack([each.sum() for each in torch._foreach_mul(list(first), list(second))]).sum()
