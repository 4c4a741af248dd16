"""Bringing a scholar's parts in line with an edit. Separable ones follow it; the others learn afresh from samples."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from gr_framework.components.lesson import Lesson
from gr_framework.components.network import Network
from gr_framework.components.raw import Raw
from gr_framework.console import warn
from gr_framework.data.labels import Label
from gr_framework.data.syllabus import Renumbering, Syllabus
from gr_framework.errors import ScholarError
from gr_framework.options import Training
from gr_framework.randomness import seeded
from gr_framework.registry import name_of
from gr_framework.scholar.assembly import blank
from gr_framework.scholar.base import ScholarBase
from gr_framework.training.monitor import Progress
from gr_framework.training.rows import Rows

SAMPLES = 2000  # of each condition, as far as MOST_VALUES allows
MOST_VALUES = 50_000_000
MOST_TASKS = 5  # a fresh network trains for as many tasks' steps as the old one did, up to this


def rebuild(scholars: Sequence[ScholarBase], labels: Sequence[Label | None]) -> bool:
    """Make the first scholar hold the conditions of all, under these labels. The others are used up."""
    scholar, *others = scholars
    joined = Syllabus.joined([each.syllabus for each in scholars])
    syllabus, change = joined.relabelled(labels)
    scholar.lineage = set()  # so that it can't be saved beside checkpoints from before the edit
    if not others and (len(syllabus.outputs), len(syllabus.conditions)) == (len(joined.outputs), len(labels)):
        scholar.classifier.syllabus = syllabus
        return True
    learners = {"generator": scholar.generator, "solver": scholar.solver}
    stale = [role for role, part in learners.items() if part and not part.separable]
    bounded = scholar.classifier.takes_release  # its units come from stated bounds, and owe nothing to any class
    standardised = scholar.classifier.spec.standardised and not bounded
    restandardising = standardised and not others and None in labels  # the centre is a mean over forgotten rows too
    _require_editable(scholar, needs_samples=bool(stale) or restandardising)

    with seeded(scholar.seed, "edit"):
        stand_ins = []
        counts = [len(each.syllabus.conditions) for each in scholars]
        for each, numbers, shares in zip(
            scholars, change.conditions.split(counts), change.shares.split(counts), strict=True
        ):
            rows = _draw(each, shares) if "generator" in stale and shares.any() else None
            if standardised and each is not scholar:
                rows = _standardise(each, scholar.encoder, rows)
            stand_ins += [Rows(rows.x, numbers[rows.conditions])] if rows else []
        _follow(scholar, others, syllabus, change)
        if stale or restandardising:
            rows = Rows.join(stand_ins) if stand_ins else _draw(scholar, torch.ones(len(syllabus.conditions)))
            if restandardising:
                assert isinstance(scholar.encoder, Raw)
                rows = _standardise(scholar, scholar.encoder.refitted(rows.x), rows)
            if stale:
                _relearn(scholar, stale, rows[torch.cat(rows.groups())])
                warn(f"this is approximate: a fresh {' and '.join(stale)} learned from samples, in place of the old")
    if scholar.generator:
        scholar.generator.follow(scholar.classifier)
    return not stale


def _require_editable(scholar: ScholarBase, needs_samples: bool) -> None:
    if keepers := [addon for addon in scholar.addons if addon.state_dict()]:
        reason = f"{name_of('addon', keepers[0])} keeps what it took from real rows"
    elif isinstance(scholar.solver, Network):
        reason = "the solver is your own module, whose first weights are gone"
    elif needs_samples and not (scholar.generator and scholar.generator.conditional):
        reason = "there is no conditional generator, whose samples could stand in for them"
    else:
        return
    raise ScholarError(f"this edit needs the data, because {reason}; train again")


def _draw(scholar: ScholarBase, shares: torch.Tensor) -> Rows:
    """Samples of each condition, in proportion to its share."""
    assert scholar.generator is not None
    each = min(SAMPLES, MOST_VALUES / scholar.classifier.spec.size / float(shares.sum()))
    conditions = torch.repeat_interleave((shares * each).ceil().long()).to(scholar.syllabus.device)
    return Rows(scholar.generator.draw(conditions), conditions)


def _standardise(scholar: ScholarBase, new: Any, rows: Rows | None) -> Any:
    """Give the scholar another `Raw`, and bring its separable parts and these rows into the new units."""
    old: Any = scholar.encoder
    factor, offset = (old.scale / new.scale).float(), ((old.centre - new.centre) / new.scale).float()
    for part in scholar.parts.values():
        if part.separable:
            part.rescale(factor.flatten(), offset.flatten())
    scholar.encoder = new
    return rows and Rows(rows.x * factor + offset, rows.conditions)


def _follow(scholar: ScholarBase, others: Sequence[ScholarBase], syllabus: Syllabus, change: Renumbering) -> None:
    for role, part in scholar.parts.items():
        if part.separable:
            for other in others:
                part.absorb(other.parts[role].to(syllabus.device))
            part.renumber(change)
    scholar.classifier.syllabus = syllabus
    if scholar.generator and scholar.generator.separable and (tones := scholar.generator.tones):
        for other in others:
            assert other.generator and other.generator.tones
            tones.absorb(other.generator.tones.to(syllabus.device))
        tones.renumber(change)
        scholar.generator.calibrate_tones()


def _relearn(scholar: ScholarBase, roles: Sequence[str], rows: Rows) -> None:
    """Old weights keep traces of what is gone, so these parts start afresh. They learn all classes as one task."""
    classifier, syllabus = scholar.classifier, scholar.syllabus
    one_task = replace(syllabus, conditions=tuple(c._replace(task=0) for c in syllabus.conditions), tasks=1)
    for role in roles:
        old = scholar.parts[role]
        fresh = blank(old)
        if isinstance(config := fresh.config, Training):
            first_steps = (config.first_steps or config.steps) + config.steps * (min(syllabus.tasks, MOST_TASKS) - 1)
            fresh.config = config.model_copy(update={"first_steps": first_steps})
        fresh.set_up(classifier.spec)
        setattr(scholar, role, fresh.to(syllabus.device).eval())
        setattr(classifier, role, fresh)
        student = copy.copy(classifier)
        student.syllabus = one_task
        lesson = Lesson(rows, student, None, scholar.replay, scholar.seed, Progress("relearning "), scholar.encoder)
        if role == "solver":
            fresh.initialise()
            fresh.grow(len(syllabus.outputs))
            fresh.fit(lesson)
        else:
            fresh.learn(lesson)
        fresh.config = old.config
