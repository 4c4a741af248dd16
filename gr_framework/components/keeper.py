"""The base of add-ons that keep real rows within a budget."""

from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gr_framework.components.addon import Addon, Plan
from gr_framework.components.classifier import Classifier
from gr_framework.components.lesson import Lesson
from gr_framework.components.store import ExemplarStore
from gr_framework.data.syllabus import Syllabus
from gr_framework.errors import ScholarError
from gr_framework.registry import name_of
from gr_framework.training.feeds import spread
from gr_framework.training.rows import Rows

Selection = Literal["random", "herding", "reservoir"]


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


class ExemplarKeeper(Addon):
    """After each task it refills its `store`, whose rows fill the replayed share of later batches."""

    class Config(Addon.Config):
        budget: PositiveInt = 2000
        budget_bytes: PositiveInt | None = None  # replaces `budget`
        selection: Selection = "random"

    config: Config
    fewest_per_class = 1

    def extras(self, lesson: Lesson, rows: Rows) -> Mapping[str, Tensor]:
        """What to store beside these rows. It comes back in `Batch.extras`."""
        return {}

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the exemplars"}

    def check(self, classifier: Classifier, syllabus: Syllabus) -> None:
        room, classes = self.capacity(classifier), len(syllabus.outputs)
        if room < self.fewest_per_class * classes:
            raise ScholarError(
                f"{name_of('addon', self)} has room for {room} exemplars but needs {self.fewest_per_class * classes} "
                f"for {classes} classes; raise its budget"
            )

    def build(self, classifier: Classifier) -> None:
        self.store = ExemplarStore()

    def begin_task(self, lesson: Lesson) -> Plan:
        return Plan(stored=self.store.rows)

    def end_task(self, lesson: Lesson) -> None:
        self.refill(lesson, lesson.rows, self.capacity(lesson.classifier))

    def capacity(self, classifier: Classifier) -> int:
        """The budget in rows. A pixel takes one byte, and any other value four."""
        row_bytes = classifier.spec.size * (1 if classifier.spec.pixels else 4)
        return self.config.budget if self.config.budget_bytes is None else self.config.budget_bytes // row_bytes

    def refill(self, lesson: Lesson, rows: Rows, capacity: int) -> None:
        """Make room in the store, and add some of this task's `rows`."""
        choose = self._by_reservoir if self.config.selection == "reservoir" else self._by_class
        if chosen := rows[choose(lesson, rows, capacity)]:
            if lesson.classifier.spec.pixels and chosen.x.is_floating_point():  # as a budget in bytes counts them
                chosen = Rows((chosen.x * 255).round().to(torch.uint8), chosen.conditions)
            self.store.add(chosen.with_extras(**self.extras(lesson, chosen)))

    @staticmethod
    def quotas(syllabus: Syllabus, per_class: int) -> list[int]:
        """Rows for each condition. A class that has several splits its share by their sizes, rounding at random."""
        quotas, outputs = torch.full((len(syllabus.conditions),), per_class), syllabus.output_of.cpu()
        for output in (outputs.bincount() > 1).nonzero()[:, 0] if per_class else ():
            members = outputs == output
            quotas[members] = spread(syllabus.mass[members], per_class).bincount(minlength=int(members.sum()))
        return quotas.tolist()

    def _by_class(self, lesson: Lesson, rows: Rows, capacity: int) -> Tensor:
        """Each condition's rows are stored best first, so that a smaller quota keeps a prefix."""
        quotas, picks = self.quotas(lesson.syllabus, capacity // len(lesson.syllabus.outputs)), []
        self.store.trim(quotas)
        for members in rows.groups():
            quota = quotas[int(rows.conditions[members[0]])]
            if self.config.selection == "herding":
                picks.append(members[herd(lesson.infer(rows[members]).features, quota)])
            else:
                picks.append(members[torch.randperm(len(members))[:quota]])
        return torch.cat(picks)

    def _by_reservoir(self, lesson: Lesson, rows: Rows, capacity: int) -> Tensor:
        """Every row seen so far is equally likely to be in the store."""
        earlier = sum(condition.rows for condition in lesson.syllabus.conditions[: lesson.syllabus.old_conditions])
        winners, stored = torch.randperm(earlier + len(rows))[:capacity] - earlier, self.store.rows
        self.store.keep(stored[torch.randperm(len(stored))[: int((winners < 0).sum())].to(lesson.device)])
        return winners[winners >= 0].to(lesson.device)


class ReplayRule(ExemplarKeeper):
    """Another way to learn from replayed rows: its `loss` replaces the usual one from the second task on.

    The rows are its own exemplars, or a generator's samples if there is one. Then it stores nothing.
    """

    def check(self, classifier: Classifier, syllabus: Syllabus) -> None:
        if classifier.generator is None:
            super().check(classifier, syllabus)

    def begin_task(self, lesson: Lesson) -> Plan:
        return Plan(stored=self.store.rows, supervised=0) if lesson.teacher else Plan()

    def refill(self, lesson: Lesson, rows: Rows, capacity: int) -> None:
        if lesson.classifier.generator is None:
            super().refill(lesson, rows, capacity)
