"""The order of one task: the generator learns, then the solver, and classes that came back are merged."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gr_framework.components.classifier import Classifier
from gr_framework.components.component import Component
from gr_framework.components.encoder import Encoder
from gr_framework.components.lesson import Lesson
from gr_framework.components.neural import NeuralGenerator
from gr_framework.components.release import Release
from gr_framework.data.syllabus import Renumbering, Syllabus
from gr_framework.devices import copy_from_first_rank
from gr_framework.randomness import seeded
from gr_framework.scholar.base import ScholarBase
from gr_framework.training.monitor import Monitor
from gr_framework.training.rows import Rows

FEWEST_SAMPLES, MOST_SAMPLES = 64, 2000  # of each class, in place of its private rows


def teach(
    scholar: ScholarBase, syllabus: Syllabus, task: Rows | Release, monitor: Monitor, encode: Callable[[Any], Tensor]
) -> None:
    """`syllabus` has the task in it. Of private rows there is only their release, and the solver gets samples."""
    classifier, generator, solver = scholar.classifier, scholar.generator, scholar.solver
    rows, release = (_no_rows(classifier), task) if isinstance(task, Release) else (task, None)
    teacher = classifier.frozen() if classifier.syllabus.outputs else None
    classifier.syllabus = syllabus
    # Classes that come back are merged after the task, so that a long stream does not pile up conditions.
    merged, change = syllabus.merged(sparingly=isinstance(generator, NeuralGenerator))
    merging = change if merged != syllabus and all(part.merges for part in _learners(scholar)) else None
    lesson = Lesson(rows, classifier, teacher, scholar.replay, scholar.seed, monitor, encode, merging, release)
    with seeded(*lesson.key, "head"):
        solver.grow(len(syllabus.outputs))
    if generator:
        with seeded(*lesson.key, "generator"):
            generator.learn(lesson)
        copy_from_first_rank(generator.state_dict().values())
    with seeded(*lesson.key, "solver"):
        solver.fit(replace(lesson, rows=_samples_of_new_classes(classifier)) if release else lesson)
    copy_from_first_rank(solver.state_dict().values())
    if generator:
        generator.follow(classifier)
    if merging:
        renumber(scholar, merged, merging)


def renumber(scholar: ScholarBase, syllabus: Syllabus, change: Renumbering) -> None:
    with seeded(scholar.seed, syllabus.tasks, "renumber"):
        for part in _learners(scholar):
            part.renumber(change)
    if scholar.generator and scholar.generator.tones:
        scholar.generator.tones.renumber(change)
    scholar.classifier.syllabus = syllabus


def _learners(scholar: ScholarBase) -> list[Component]:
    return [part for part in scholar.parts.values() if not isinstance(part, Encoder)]


def _no_rows(classifier: Classifier) -> Rows:
    x = torch.empty(0, *classifier.spec.shape, device=classifier.device)
    return Rows(x, x.new_empty(0, dtype=torch.long))


def _samples_of_new_classes(classifier: Classifier) -> Rows:
    assert classifier.generator is not None
    first = classifier.syllabus.old_conditions
    counts = torch.tensor([condition.rows for condition in classifier.syllabus.conditions[first:]])
    conditions = first + torch.repeat_interleave(counts.clamp(FEWEST_SAMPLES, MOST_SAMPLES)).to(classifier.device)
    return Rows(classifier.generator.draw(conditions), conditions)
