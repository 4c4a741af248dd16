"""Rehearsal of real rows: within a budget, or without one as the joint-training bound."""

from gr_framework import Addon, Classifier, ExemplarKeeper, ExemplarStore, Lesson, Plan


class Rehearsal(ExemplarKeeper):
    """Keeps a budget of real rows, shared equally by the classes."""


class Joint(Addon):
    """Keeps every real row: joint training, the upper bound."""

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the exemplars"}

    def build(self, classifier: Classifier) -> None:
        self.store = ExemplarStore()

    def begin_task(self, lesson: Lesson) -> Plan:
        return Plan(stored=self.store.rows)

    def end_task(self, lesson: Lesson) -> None:
        self.store.add(lesson.rows)
