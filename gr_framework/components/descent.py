"""A solver's usual way to learn: the replay mix and the add-ons' hooks, joined into one objective."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import nn

from gr_framework.components.addon import Addon, Plan
from gr_framework.components.lesson import Lesson
from gr_framework.components.replay import Batch, ReplayScheduler
from gr_framework.components.step import Step
from gr_framework.devices import copy_from_first_rank
from gr_framework.randomness import seeded
from gr_framework.training.loop import Objective, Terms
from gr_framework.training.rows import Rows


def descend(lesson: Lesson) -> None:
    solver, addons = lesson.classifier.solver, lesson.classifier.addons
    plan = _joint_plan(lesson, addons)
    real = lesson.rows if plan.held_out is None else lesson.rows.without(plan.held_out)
    scheduler = ReplayScheduler(lesson, real, plan.stored)
    lesson = replace(lesson, steps=scheduler.steps)
    lesson.monitor.on_mix(scheduler.mix._asdict(), scheduler.old_weight)

    def loss(batch: Batch) -> Terms:
        step = Step(lesson, batch, lesson.classifier(batch.x, batch.tasks, batch.index))
        terms = _supervised_terms(step, plan.supervised)
        for addon in addons:
            terms |= addon.loss(step)
        return terms

    @contextmanager
    def around_update(index: int) -> Iterator[None]:
        with ExitStack() as stack:
            for addon in addons:
                stack.enter_context(addon.around_update(lesson, index))
            yield

    objective = Objective(
        nn.ModuleList([solver, *addons]),
        scheduler.batch,
        loss,
        around_update=around_update,
        frozen_statistics=plan.freeze_statistics,
        groups=solver.parameter_groups(),
    )
    settings = solver.config.model_copy(update={"average": max(solver.config.average, plan.average)})
    lesson.train("solver", settings.lasting(scheduler.steps), objective)
    for addon in addons:
        with seeded(*lesson.key, "end", type(addon).__name__):
            addon.end_task(lesson)
        copy_from_first_rank(addon.state_dict().values())


def _joint_plan(lesson: Lesson, addons: Sequence[Addon]) -> Plan:
    plans = []
    for addon in addons:
        with seeded(*lesson.key, "begin", type(addon).__name__):
            plans.append(addon.begin_task(lesson) or Plan())
    held_out = [plan.held_out for plan in plans if plan.held_out is not None]
    stored = [plan.stored for plan in plans if plan.stored]
    return Plan(
        torch.cat(held_out) if held_out else None,
        Rows.join(stored) if stored else None,
        math.prod(plan.supervised for plan in plans),
        any(plan.freeze_statistics for plan in plans),
        max((plan.average for plan in plans), default=0.0),
    )


def _supervised_terms(step: Step, scale: float) -> Terms:
    """The task loss, as its part on new rows and its part on replayed ones."""
    if not scale:
        return {}
    parts = (step.row_losses * step.batch.weights).tensor_split([step.batch.mix.new])
    terms = {name: part.sum() for name, part in zip(("new", "replay"), parts, strict=True) if len(part)}
    return terms if scale == 1 else {name: scale * term for name, term in terms.items()}
