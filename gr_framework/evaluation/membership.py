"""The membership audit: how well a scholar's training rows can be told from others. docs/quality.md explains it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import NormalDist, fmean
from typing import Any

import torch
from torch import Tensor

from gr_framework.data.inputs import as_float
from gr_framework.errors import ScholarError
from gr_framework.evaluation.samples import fixed_samples
from gr_framework.evaluation.statistics import CONFIDENCE
from gr_framework.scholar.scholar import Scholar

ROWS = 200  # of each class, on each side
SAMPLES = 300
RIDGE = 0.1  # as a share of a sample's squared distance from their mean


def audit(scholar: Scholar, learned: Mapping[int, Tensor], unseen: Mapping[int, Tensor]) -> dict[str, Any]:
    """Each attack's AUC and interval, for each condition with rows on both sides and as a mean over those."""
    classes = []
    for condition in filter(unseen.__contains__, learned):
        sizes = len(learned[condition]), len(unseen[condition])
        x = as_float(torch.cat([learned[condition], unseen[condition]])).to(scholar.device)
        attacks = {name: auc(*values.split(sizes)) for name, values in familiarity(scholar, condition, x).items()}
        label = scholar.syllabus.conditions[condition].label
        classes.append((label, sizes, attacks))
    names = classes[0][2] if classes else ()
    every_size = [sizes for _, sizes, _ in classes]
    return {
        "mean": {name: with_interval(fmean(each[name] for *_, each in classes), every_size) for name in names},
        "classes": [
            {"class": label, "learned": sizes[0], "unseen": sizes[1]}
            | {name: with_interval(value, [sizes]) for name, value in attacks.items()}
            for label, sizes, attacks in classes
        ],
    }


@torch.no_grad()
def familiarity(scholar: Scholar, condition: int, x: Tensor) -> dict[str, Tensor]:
    """For each attack that applies, a score for these rows of one condition that is higher if they look learned."""
    scores, syllabus = {}, scholar.syllabus
    if generator := scholar.generator:
        samples = fixed_samples(scholar, SAMPLES, [condition])[0].flatten(1).to(x.device)
        scores["nearest"] = -torch.cdist(x.flatten(1), samples).amin(1)
        scores["span"] = share_in_span(x.flatten(1), samples)
        if generator.has_likelihood:
            with suppress(ScholarError):  # it may have one only when it is trained for it
                scores["likelihood"] = generator.log_likelihood(x)[:, condition]
    if len(syllabus.outputs) > 1:
        logits = scholar.classifier.scores(x, syllabus.task_of[condition].expand(len(x)))
        own = syllabus.output_of[condition, None]
        scores["solver"] = logits[:, own][:, 0] - logits.index_fill(1, own, -torch.inf).logsumexp(1)
    return scores


def share_in_span(x: Tensor, samples: Tensor) -> Tensor:
    """How much of each row's difference from the samples' mean a ridge regression on the samples explains."""
    centre = samples.mean(0)
    x, samples = (x - centre).double(), (samples - centre).double()
    gram, products = samples @ samples.T, samples @ x.T
    gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-30)
    return (products * torch.linalg.solve(gram, products)).sum(0) / x.square().sum(1).clamp(min=1e-30)


def auc(higher: Tensor, lower: Tensor) -> float:
    """The share of pairs that are in this order. A tie counts half."""
    return float(1 + (higher[:, None] - lower).sign().double().mean()) / 2


def with_interval(value: float, sizes: Sequence[tuple[int, int]]) -> dict[str, float]:
    """For a mean of AUCs from groups of these sizes: the true values that it is not far from (Newcombe 2006).

    Unlike an interval from the scores' own spread, this stays wide when a few rows happen to separate.
    """
    true = torch.linspace(0, 1, 2001, dtype=torch.float64)
    m, n = torch.tensor(sizes, dtype=torch.float64).T[..., None]
    overlap = (1 - true) / (2 - true) + true / (1 + true)
    variances = true * (1 - true) * (1 + ((m + n) / 2 - 1) * overlap) / (m * n)
    margin = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * variances.sum(0).sqrt() / len(sizes)
    plausible = true[(true - value).abs() <= margin].tolist()
    return {"auc": value, "low": min([value, *plausible]), "high": max([value, *plausible])}
