"""The exemplar store: the only way for an old task's real rows to reach training."""

from collections.abc import Callable
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from gr_framework import Lesson, Options, Scholar, ScholarError
from gr_framework.data.syllabus import Syllabus
from gr_framework.training.feeds import Rows


class Budget(Options):
    budget: PositiveInt = 2000
    budget_bytes: PositiveInt | None = None  # replaces `budget`
    selection: Literal["random", "herding"] = "herding"

    def capacity(self, scholar: Scholar) -> int:
        """The budget in rows. A pixel takes one byte, and any other value four."""
        spec = scholar.encoded_spec
        return (
            self.budget if self.budget_bytes is None else self.budget_bytes // (spec.size * (1 if spec.pixels else 4))
        )

    def require(self, per_class: int, scholar: Scholar, syllabus: Syllabus, name: str) -> None:
        needed = per_class * len(syllabus.conditions)
        if self.capacity(scholar) < needed:
            raise ScholarError(
                f"{name} has room for {self.capacity(scholar)} exemplars but needs {needed} "
                f"for {len(syllabus.conditions)} classes; raise its budget"
            )


def herd(features: Tensor, count: int) -> Tensor:
    """Pick k brings the mean of the first k closest to the mean of all (Rebuffi et al. 2017)."""
    features = F.normalize(features.double(), dim=1)
    # |k * mean - picked - f|^2 = cost(f) + a constant, and each pick changes `cost` by one product.
    pull, cost = features @ features.mean(0), features.square().sum(1)
    picks = torch.empty(min(count, len(features)), dtype=torch.long, device=features.device)
    for k in range(len(picks)):
        cost -= 2 * pull
        picks[k] = cost.argmin()
        cost.addmv_(features, features[picks[k]], alpha=2)
        cost[picks[k]] = torch.inf
    return picks


def features_of(lesson: Lesson, rows: Rows) -> Tensor:
    return lesson.scholar.infer(rows.x, lesson.syllabus.task_of[rows.conditions]).features


class ExemplarStore(nn.Module):
    """Rows of each condition, best first, so that a smaller quota keeps a prefix."""

    x: Tensor
    conditions: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("x", torch.empty(0))
        self.register_buffer("conditions", torch.empty(0, dtype=torch.long))

    @property
    def rows(self) -> Rows:
        return Rows(self.x, self.conditions)

    def add(self, rows: Rows) -> None:
        joined = Rows.join([self.rows, rows]) if self.rows else rows
        self.x, self.conditions = joined.x, joined.conditions

    def trim(self, quota: int) -> None:
        if self.rows:
            kept = self.rows[_per_condition(self.rows, lambda members: members[:quota])]
            self.x, self.conditions = kept.x, kept.conditions

    def refill(self, lesson: Lesson, rows: Rows, capacity: int, selection: str) -> None:
        """Make room, and add an equal share of exemplars for each condition in `rows`."""
        quota = capacity // len(lesson.syllabus.conditions)

        def best(members: Tensor) -> Tensor:
            if selection == "herding":
                return members[herd(features_of(lesson, rows[members]), quota)]
            return members[torch.randperm(len(members))[:quota]]

        self.trim(quota)
        chosen = rows[_per_condition(rows, best)]
        # Pixels are stored as bytes, which is what a budget in bytes counts.
        if lesson.scholar.encoded_spec.pixels and chosen.x.is_floating_point():
            chosen = Rows((chosen.x * 255).round().to(torch.uint8), chosen.conditions)
        self.add(chosen)


def _per_condition(rows: Rows, choose: Callable[[Tensor], Tensor]) -> Tensor:
    return torch.cat([choose(members) for members in rows.groups()])
