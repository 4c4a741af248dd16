"""Rehearsal of real rows: within a budget, or without one as the joint-training bound."""

from typing import Literal

from gr_framework import Addon, Lesson, Plan, Scholar
from gr_framework.data.syllabus import Syllabus
from gr_framework.registry import name_of
from solvers.addons.exemplars import Budget, ExemplarStore


class Keeper(Addon):
    """An add-on that trains on the real rows in its store."""

    def owns(self, scholar: Scholar) -> set[str]:
        return {"the exemplars"}

    def build(self, scholar: Scholar) -> None:
        self.store = ExemplarStore()

    def begin_task(self, lesson: Lesson) -> Plan:
        return Plan(stored=self.store.rows)

    @property
    def stored_real_samples(self) -> int:
        return len(self.store.rows)


class Rehearsal(Keeper):
    """Keeps a budget of real rows, shared equally by the classes."""

    class Config(Budget, Keeper.Config):
        selection: Literal["random", "herding"] = "random"

    config: Config

    def check(self, scholar: Scholar, syllabus: Syllabus) -> None:
        self.config.require(1, scholar, syllabus, name_of("addon", self))

    def end_task(self, lesson: Lesson) -> None:
        self.store.refill(lesson, lesson.rows, self.config.capacity(lesson.scholar), self.config.selection)


class Joint(Keeper):
    """Keeps every real row: joint training, the upper bound."""

    def end_task(self, lesson: Lesson) -> None:
        self.store.add(lesson.rows)
