"""Samples to look at and to score, and the real rows that they stand for."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from gr_framework.data.dataset import Split
from gr_framework.data.holdout import positions_by_value
from gr_framework.data.inputs import as_float
from gr_framework.randomness import seeded
from gr_framework.scholar.scholar import Scholar


def fixed_samples(scholar: Scholar, each: int, conditions: Iterable[int] | None = None) -> Tensor:
    """(conditions, each, *shape). A condition has the same latents after every task."""
    assert scholar.generator is not None
    drawn = []
    for condition in range(len(scholar.syllabus.conditions)) if conditions is None else conditions:
        with seeded("fixed latents", condition):
            drawn.append(scholar.generator.draw(torch.full((each,), condition, device=scholar.device)))
    return torch.stack(drawn).cpu()


def sorted_by_solver(scholar: Scholar, samples: Tensor) -> dict[int, Tensor]:
    """Every condition's `fixed_samples`, under the condition that the solver takes each for."""
    syllabus = scholar.syllabus
    x, tasks = samples.flatten(0, 1), syllabus.task_of.repeat_interleave(samples.shape[1])
    outputs = scholar.classifier.scores(x, tasks).argmax(1)
    # Where tasks share an output, a sample belongs to the task that it was drawn for.
    is_shared = syllabus.output_of.bincount() > 1
    return {
        number: x[((outputs == output) & ((tasks == task) | ~is_shared[output])).cpu()]
        for number, (output, task) in enumerate(zip(syllabus.output_of, syllabus.task_of, strict=True))
    }


def real_samples(scholar: Scholar, splits: Iterable[tuple[int, Split]], most: int | None = None) -> dict[int, Tensor]:
    """The encoded rows of each condition. `splits` pairs each task's number with its rows.

    `most` rows of a class in a task are taken evenly, because neighbouring files are often alike.
    """
    found: dict[int, list[Tensor]] = {}
    for task, split in splits:
        for label, rows in positions_by_value(split.y.astype(str)).items():
            if (condition := scholar.syllabus.condition_of(label, task - 1)) is not None:
                chosen = np.linspace(0, len(rows), min(most or len(rows), len(rows)), endpoint=False).astype(int)
                found.setdefault(condition, []).append(split.x[rows[chosen]].values)
    return {condition: torch.cat(found[condition]) for condition in sorted(found)}


def first_of_each(real: Mapping[int, Tensor], like: Tensor) -> Tensor:
    """Real rows laid out like these fixed samples, and blank where there are too few."""
    laid_out = torch.full_like(like, 0.5)
    for condition, rows in real.items():
        laid_out[condition, : len(rows)] = as_float(rows[: like.shape[1]])
    return laid_out
