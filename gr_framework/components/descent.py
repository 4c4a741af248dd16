"""The solver's part of a task: the replay mix and the add-ons' hooks, joined into one objective."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from gr_framework.components.addon import Step
from gr_framework.components.lesson import Lesson
from gr_framework.components.replay import ReplayScheduler
from gr_framework.devices import copy_from_first_rank
from gr_framework.randomness import seeded
from gr_framework.training.feeds import Rows
from gr_framework.training.loop import Objective, Terms


def teach_solver(lesson: Lesson) -> None:
    scholar = lesson.scholar
    with seeded(*lesson.key, "head"):
        scholar.solver.head.grow(len(lesson.syllabus.outputs))
    plans = []
    for addon in scholar.addons:
        with seeded(*lesson.key, "begin", type(addon).__name__):
            plans.append(addon.begin_task(lesson))

    held_out = [plan.held_out for plan in plans if plan.held_out is not None]
    real = lesson.rows.without(torch.cat(held_out)) if held_out else lesson.rows
    stored = [plan.stored for plan in plans if plan.stored]
    scheduler = ReplayScheduler(lesson, real, Rows.join(stored) if stored else None)
    lesson.monitor.on_mix(scheduler.mix._asdict(), float(scheduler.weights[scheduler.new_rows :].sum()))
    supervised = math.prod(plan.supervised for plan in plans)

    def losses(index: int) -> Terms:
        batch = scheduler.batch(index)
        step = Step(lesson, index, batch, scholar.run_solver(batch.x, batch.tasks, index))
        terms = scheduler.loss(batch, step.output.logits) if supervised else {}
        if supervised != 1:
            terms = {name: supervised * term for name, term in terms.items()}
        for addon in scholar.addons:
            terms |= addon.loss(step)
        return terms

    @contextmanager
    def around_update(index: int) -> Iterator[None]:
        with ExitStack() as stack:
            for addon in scholar.addons:
                stack.enter_context(addon.around_update(lesson, index))
            yield

    learners = nn.ModuleList([scholar.solver, *scholar.addons])
    frozen = any(plan.freeze_statistics for plan in plans)
    lesson.train("solver", scholar.solver.config, Objective(learners, losses, 1, around_update, frozen))
    for addon in scholar.addons:
        with seeded(*lesson.key, "end", type(addon).__name__):
            addon.end_task(lesson)
        copy_from_first_rank(addon.state_dict().values())
