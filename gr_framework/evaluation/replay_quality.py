"""Replay quality for each class after each task. docs/quality.md defines the scores."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gr_framework.data.inputs import as_float
from gr_framework.evaluation.judge import PROBE_STEPS, Judge, classifier
from gr_framework.evaluation.metrics import compare
from gr_framework.evaluation.perceptual import Perceptual
from gr_framework.randomness import seeded
from gr_framework.training.rows import Rows

SAMPLES = 300  # per class
PERCEPTUAL_SAMPLES = 12
SHORTLIST = 2  # training images, nearest by pixels, that LPIPS then compares with a sample

Scores = dict[str, Any]


class SampleScorer:
    """Scores samples against real training rows. Held-out real rows, scored alike, are the floor."""

    def __init__(self, train: Rows, test: Rows, spatial: bool, judge: Judge, perceptual: Perceptual | None) -> None:
        self.judge, self.perceptual, self.spatial = judge, perceptual, spatial
        self.earliest: dict[int, Tensor] = {}
        self.training = _by_condition(train)
        self.held_out = {condition: as_float(x[:SAMPLES]) for condition, x in _by_condition(test).items()}
        with seeded("reference"):
            chosen = {condition: x[torch.randperm(len(x))[:SAMPLES]] for condition, x in self.training.items()}
        self.reference = {condition: judge(x)[0] for condition, x in chosen.items()}

    def floor(self, condition: int) -> Scores:
        return self.score(condition, self.held_out[condition]) if condition in self.held_out else {}

    def score(self, condition: int, x: Tensor) -> Scores:
        """The scores of rows that claim to be of `condition`."""
        if not len(x):
            return {"n": 0}
        features, judged = self.judge(x)
        # The distances depend on n, so they use as many rows as the floor has.
        n = min(len(x), len(self.held_out.get(condition, x)))
        training = as_float(self.training[condition])
        distances = torch.cdist(x.flatten(1), training.flatten(1))
        scores = {
            "n": n,
            "label_accuracy": float((judged == condition).float().mean()),
            **compare(self.reference[condition], features[:n]),
            "nearest_training": float(distances.amin(1).mean()) / x[0].numel() ** 0.5,
        }
        if self.perceptual and len(x) > 1:
            embedded = self.perceptual.embed(x[:PERCEPTUAL_SAMPLES])
            shortlist = distances[:PERCEPTUAL_SAMPLES].topk(min(SHORTLIST, len(training)), largest=False).indices
            neighbours = self.perceptual.embed(training[shortlist.flatten()]).unflatten(0, shortlist.shape)
            scores["lpips_diversity"] = float(torch.pdist(embedded).square().mean())
            scores["lpips_nearest"] = float((neighbours - embedded[:, None]).square().sum(2).amin(1).mean())
        return scores

    def drift(self, condition: int, x: Tensor) -> Scores:
        """How far the same latents' samples have moved since the first call for this condition."""
        if self.perceptual is None:
            return {}
        now = x[:PERCEPTUAL_SAMPLES].clone()
        first, second = map(self.perceptual.embed, (self.earliest.setdefault(condition, now), now))
        return {"lpips_drift": float((first - second).square().sum(1).mean())}

    def score_together(self, samples: Mapping[int, Tensor]) -> dict[int, Scores]:
        """Class balance, and the real accuracy of a classifier that has seen only these samples."""
        rows = Rows.join([Rows(x, torch.full((len(x),), condition)) for condition, x in samples.items()])
        if not rows:
            return {condition: {} for condition in samples}
        judged = self.judge(rows.x)[1]
        probe = classifier(rows, self.spatial, PROBE_STEPS, self.judge.network.device)
        scores: dict[int, Scores] = {}
        for condition in samples:
            scores[condition] = {"balance": float((judged == condition).float().mean()) * len(samples)}
            if condition in self.held_out:
                predictions = probe.predict(self.held_out[condition])
                scores[condition]["train_on_generated"] = predictions.count(condition) / len(predictions)
        return scores


def _by_condition(rows: Rows) -> dict[int, Tensor]:
    return {int(rows.conditions[positions[0]]): rows.x[positions] for positions in rows.groups()}
