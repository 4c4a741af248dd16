"""Classifies by the generator's likelihood, and tells how novel a row is."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from pydantic import PositiveFloat
from torch import Tensor

from gr_framework import (
    Classifier,
    ClosedFormSolver,
    DataSpec,
    Lesson,
    Monitor,
    NeuralGenerator,
    Renumbering,
    Rows,
    as_float,
)

FOLDS = 8
ENOUGH_SCORES = 400  # no more folds are held out once the threshold of novelty rests on this many rows
FADING = 2  # earlier scores came from a smaller model: they weigh as this power of its share of the rows
FEW_ROWS, MANY_FEATURES = 200, 100
DOUBT, LEAST_DOUBT = 0.11, 1e-3
PIECE = 256


def class_log_likelihoods(classifier: Any, x: Tensor) -> Tensor:
    """(n, outputs). A class of several conditions is their mixture."""
    syllabus, each = classifier.syllabus, classifier.generator.log_likelihood(x.view(-1, *classifier.spec.shape))
    if len(syllabus.outputs) == len(syllabus.conditions):
        return each
    members: dict[str, list[int]] = {}
    for number, condition in enumerate(syllabus.conditions):
        members.setdefault(str(condition.label), []).append(number)
    joint = each + syllabus.mass.log().to(each)
    return torch.stack([joint[:, numbers].logsumexp(1) for numbers in members.values()], dim=1)


def strangeness(classifier: Any, x: Tensor) -> Tensor:
    """How far each row is from every class, by the generator's own measure if it has one, and how torn between them."""
    generator, likelihoods = classifier.generator, class_log_likelihoods(classifier, x)
    own_measure = getattr(generator, "strangeness", None)
    distance = own_measure(x.view(-1, *classifier.spec.shape)) if own_measure else -likelihoods.amax(1)
    doubt = 1 - likelihoods.softmax(1).amax(1)
    return distance + DOUBT * (doubt + LEAST_DOUBT).log()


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
        for held in () if lesson.release else _folds(lesson):  # samples would say nothing of real rows
            trial, rows = _without(lesson, held), lesson.rows[held]
            with torch.no_grad():
                scores = torch.cat([strangeness(trial, as_float(x)) for x in rows.x.split(PIECE)]).double()
            moments.index_add_(0, rows.conditions, torch.stack([scores**power for power in range(3)], dim=1))
            if moments[:, 0].sum() >= min(ENOUGH_SCORES, 2 * len(lesson.rows)):  # or more folds would add little
                break
            if isinstance(trial.generator, NeuralGenerator):  # each fold costs a whole training
                break
        self.moments = moments

    def renumber(self, change: Renumbering) -> None:
        staying = change.conditions >= 0
        blank = self.moments.new_zeros(int(change.conditions.max()) + 1, 3)
        self.moments = blank.index_add(0, change.conditions[staying], self.moments[staying])

    def absorb(self, other: Self) -> None:
        self.moments = torch.cat([self.moments, other.moments])

    def rescale(self, factor: Tensor, offset: Tensor) -> None:
        """Strangeness has no units."""

    def logits(self, features: Tensor, classifier: Classifier) -> Tensor:
        return class_log_likelihoods(classifier, features) / self.config.temperature

    def novelty(self, features: Tensor, classifier: Classifier) -> Tensor:
        count, total, squares = self.moments.sum(0).unbind()
        mean = total / count.clamp(min=1e-9)
        variance = (squares - total * mean) / (count - 1).clamp(min=1e-9)
        variance = variance.where((count > 2) & (variance > 0), 1 + mean.square())  # too few rows to tell
        standard = (strangeness(classifier, features) - mean.float()) / variance.sqrt().float()
        return (1 + (standard / 2**0.5).erf()) / 2


def _folds(lesson: Lesson) -> Iterator[Tensor]:
    """Positions of rows to hold out. No class loses its only row."""
    syllabus, groups = lesson.syllabus, lesson.rows.groups()
    known = (syllabus.output_of[syllabus.old_conditions :] < syllabus.old_outputs).tolist()
    groups = [group for group, old in zip(groups, known, strict=True) if old or len(group) > 1]
    for fold in range(FOLDS if groups else 0):
        if len(held := torch.cat([group[_alike(lesson.rows.x[group], fold)] for group in groups])):
            yield held


def _alike(rows: Tensor, fold: int) -> Tensor:
    """Rows of a class that may have been taken together, so that none is scored beside its near-copy.

    A few rows of many features show it by their distances. Otherwise, neighbours in the data are the best guess.
    """
    run = torch.arange(len(rows), device=rows.device).tensor_split(FOLDS)[fold]
    if len(rows) > FEW_ROWS or rows[0].numel() < MANY_FEATURES or not len(run):
        return run
    x = as_float(rows).flatten(1)
    return (x - x[run[0]]).norm(dim=1).argsort()[: max(1, len(x) // 2)]


def _without(lesson: Lesson, held: Tensor) -> Classifier:
    """The classifier as it would be had this task lacked some rows."""
    classifier: Any = copy.copy(lesson.classifier)
    if lesson.teacher:
        classifier.generator, classifier.syllabus = copy.deepcopy(lesson.teacher.generator), lesson.teacher.syllabus
    else:
        classifier.syllabus = replace(lesson.syllabus, conditions=(), tasks=0)
        classifier.generator = type(classifier.generator)(**dict(classifier.generator.config))
        classifier.generator.set_up(classifier.spec)
    generator, rows = classifier.generator.to(lesson.device).requires_grad_(), lesson.rows.without(held)
    if len(rows):
        numbers, inverse, counts = rows.conditions.unique(return_inverse=True, return_counts=True)
        labels = [lesson.syllabus.conditions[number].label for number in numbers.tolist()]
        rows = Rows(rows.x, len(classifier.syllabus.conditions) + inverse)
        classifier.syllabus = classifier.syllabus.with_task(labels, counts.tolist())
        generator.fit(replace(lesson, rows=rows, classifier=classifier, monitor=Monitor(), merging=None))
        if generator.merges:
            classifier.syllabus, change = classifier.syllabus.merged()
            generator.renumber(change)
    generator.eval()
    return classifier
