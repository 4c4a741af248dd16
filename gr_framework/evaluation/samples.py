"""Samples to look at and to score."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gr_framework.data.dataset import Split
from gr_framework.data.inputs import as_float
from gr_framework.randomness import seeded
from gr_framework.scholar.scholar import Scholar


def fixed_samples(scholar: Scholar, each: int) -> Tensor:
    """(conditions, each, *shape). A condition has the same latents after every task."""
    assert scholar.generator is not None
    drawn = []
    for condition in range(len(scholar.syllabus.conditions)):
        with seeded("fixed latents", condition):
            drawn.append(scholar.generator.draw(torch.full((each,), condition, device=scholar.device)))
    return torch.stack(drawn).cpu()


def real_samples(scholar: Scholar, split: Split, task: int, most: int | None = None) -> dict[int, Tensor]:
    """Up to `most` encoded rows of each of one task's conditions that `split` has."""
    names = split.y.astype(str)
    found = {
        number: (names == str(condition.label)).nonzero()[0][:most]
        for number, condition in enumerate(scholar.syllabus.conditions)
        if condition.task == task
    }
    return {number: split.x[rows].values for number, rows in found.items() if len(rows)}


def first_of_each(real: Mapping[int, Tensor], like: Tensor) -> Tensor:
    """Real rows laid out like these fixed samples, and blank where there are too few."""
    laid_out = torch.full_like(like, 0.5)
    for condition, rows in real.items():
        laid_out[condition, : len(rows)] = as_float(rows[: like.shape[1]])
    return laid_out
