"""Classifies by the generator's likelihood, and tells how novel a row is."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from gr_framework import Classifier, ClosedFormSolver, DataSpec, Lesson, Monitor, Renumbering, Rows, Syllabus, as_float

FOLDS = 8
ENOUGH_SCORES = 200  # no more folds are held out once the threshold of novelty rests on this many rows
FADING = 2  # earlier scores came from a smaller model: they weigh as this power of its share of the rows
PIECE = 256


def strangeness(generator: Any, x: Tensor) -> Tensor:
    """The generator's own measure of how unlike its conditions each row is, if it has one."""
    x = as_float(x).view(-1, *generator.spec.shape)
    return generator.strangeness(x) if hasattr(generator, "strangeness") else -generator.log_likelihood(x).amax(1)


class Bayes(ClosedFormSolver):
    """The class under which a row is likeliest. It trains nothing, and gives a novelty."""

    class Config(ClosedFormSolver.Config):
        temperature: PositiveFloat = 1.0  # above 1, probabilities are more cautious

    config: Config
    adjustable = ("temperature",)
    needs_likelihood = True
    merges = True
    moments: Tensor  # (conditions, 3): the weighted count, sum and sum of squares of held-out rows' strangeness

    def build(self, spec: DataSpec) -> None:
        self.register_buffer("moments", torch.empty(0, 3, dtype=torch.float64))

    def fit(self, lesson: Lesson) -> None:
        conditions = lesson.syllabus.conditions
        fading = (1 - len(lesson.rows) / sum(condition.rows for condition in conditions)) ** FADING
        moments = torch.cat([fading * self.moments, self.moments.new_zeros(len(conditions) - len(self.moments), 3)])
        for held in _folds(lesson):
            generator, rows = _without(lesson, held), lesson.rows[held]
            with torch.no_grad():
                scores = torch.cat([strangeness(generator, x) for x in rows.x.split(PIECE)]).double()
            moments.index_add_(0, rows.conditions, torch.stack([scores**power for power in range(3)], dim=1))
            if moments[:, 0].sum() >= ENOUGH_SCORES:
                break
        self.moments = moments

    def renumber(self, change: Renumbering) -> None:
        staying = change.conditions >= 0
        blank = self.moments.new_zeros(int(change.conditions.max()) + 1, 3)
        self.moments = blank.index_add(0, change.conditions[staying], self.moments[staying])

    def logits(self, features: Tensor, classifier: Classifier) -> Tensor:
        generator, syllabus = classifier.generator, classifier.syllabus
        assert generator is not None
        each = generator.log_likelihood(features.view(-1, *classifier.spec.shape))
        if len(syllabus.outputs) < len(syllabus.conditions):
            each = _by_output(each, syllabus)
        return each / self.config.temperature

    def novelty(self, features: Tensor, classifier: Classifier) -> Tensor:
        count, total, squares = self.moments.sum(0).unbind()
        mean = total / count.clamp(min=1e-9)
        variance = (squares - total * mean) / (count - 1).clamp(min=1e-9)
        variance = variance.where((count > 2) & (variance > 0), 1 + mean.square())  # too few rows to tell
        standard = (strangeness(classifier.generator, features) - mean.float()) / variance.sqrt().float()
        return (1 + (standard / 2**0.5).erf()) / 2


def _by_output(log_likelihoods: Tensor, syllabus: Syllabus) -> Tensor:
    """A class of several conditions is their mixture."""
    members: list[list[int]] = [[] for _ in syllabus.outputs]
    numbers = {str(label): output for output, label in enumerate(syllabus.outputs)}
    for number, condition in enumerate(syllabus.conditions):
        members[numbers[str(condition.label)]].append(number)
    joint = log_likelihoods + syllabus.mass.log().to(log_likelihoods)
    return torch.stack([joint[:, group].logsumexp(1) for group in members], dim=1)


def _folds(lesson: Lesson) -> Iterator[Tensor]:
    """Positions of rows to hold out: runs of neighbours, which are often alike. No class loses its only row."""
    syllabus, groups = lesson.syllabus, lesson.rows.groups()
    known = (syllabus.output_of[syllabus.old_conditions :] < syllabus.old_outputs).tolist()
    runs = [group.tensor_split(FOLDS) for group, old in zip(groups, known, strict=True) if old or len(group) > 1]
    return (held for held in map(torch.cat, zip(*runs, strict=True)) if len(held))


def _without(lesson: Lesson, held: Tensor) -> Any:
    """The generator as it would be had this task lacked some rows."""
    classifier: Any = copy.copy(lesson.classifier)
    if lesson.teacher:
        classifier.generator = copy.deepcopy(lesson.teacher.generator)
    else:
        classifier.generator = type(classifier.generator)(**dict(classifier.generator.config))
        classifier.generator.set_up(classifier.spec)
    generator, rows = classifier.generator.to(lesson.device).requires_grad_(), lesson.rows.without(held)
    if len(rows):
        numbers, inverse, counts = rows.conditions.unique(return_inverse=True, return_counts=True)
        labels = [lesson.syllabus.conditions[number].label for number in numbers.tolist()]
        before = lesson.teacher.syllabus if lesson.teacher else replace(lesson.syllabus, conditions=(), tasks=0)
        classifier.syllabus = before.with_task(labels, counts.tolist())
        rows = Rows(rows.x, len(before.conditions) + inverse)
        generator.fit(replace(lesson, rows=rows, classifier=classifier, monitor=Monitor()))
        if generator.merges:
            generator.renumber(classifier.syllabus.merged()[1])
    return generator.eval()
