"""A network for each task, among which the generator's likelihood chooses (after Expert Gate, Aljundi et al. 2017)."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Classifier, ClosedFormSolver, DataSpec, Lesson, Rows, Solver, Syllabus
from solvers.mlp import MLP


class Experts(ClosedFormSolver):
    """A small network for each task, picked by the generator's likelihood. For tasks that look unlike each other.

    To a scholar it is a closed form: it needs no replay, and no add-on can reach its training.
    """

    class Config(Solver.Config):
        hidden: PositiveInt = 512

    config: Config
    adjustable = Solver.adjustable
    needs_likelihood = True
    merges = False  # a class that comes back belongs to another expert
    weights: Tensor  # (experts, hidden, features + 1): the last column is the bias
    heads: Tensor  # (conditions, hidden + 1)
    owners: Tensor  # (conditions,): the expert that knows each

    def build(self, spec: DataSpec) -> None:
        self.register_buffer("weights", torch.empty(0, self.config.hidden, spec.size + 1))
        self.register_buffer("heads", torch.empty(0, self.config.hidden + 1))
        self.register_buffer("owners", torch.empty(0, dtype=torch.long))

    def fit(self, lesson: Lesson) -> None:
        first = lesson.syllabus.old_conditions
        counts = [condition.rows for condition in lesson.syllabus.conditions[first:]]
        syllabus = Syllabus("class", device=lesson.device).with_task(range(len(counts)), counts)
        expert = MLP(**dict(self.config))
        alone = Classifier(expert, [], None, syllabus)
        alone.spec = lesson.classifier.spec
        expert.set_up(alone.spec)
        expert.grow(len(counts))
        rows = Rows(lesson.rows.x, lesson.rows.conditions - first)
        expert.to(lesson.device).fit(replace(lesson, rows=rows, classifier=alone, teacher=None))
        self.owners = F.pad(self.owners, (0, len(counts)), value=len(self.weights))
        self.weights = torch.cat([self.weights, _with_bias(expert.layers[0])[None]])
        self.heads = torch.cat([self.heads, _with_bias(expert.head)])

    def logits(self, features: Tensor, classifier: Any) -> Tensor:
        """log p(output | x): each expert's answer, weighted by its task's share of the likelihood."""
        syllabus, learned = classifier.syllabus, len(self.heads)  # in mid-task, the newest conditions are not
        likelihoods = classifier.generator.log_likelihood(features.view(-1, *classifier.spec.shape))[:, :learned]
        shares, probabilities = likelihoods.softmax(1), torch.zeros_like(likelihoods)
        for expert, weights in enumerate(self.weights):
            own = self.owners == expert
            answer = _layer(_layer(features, weights).relu(), self.heads).where(own, -torch.inf).softmax(1)
            share = 1 if classifier.scenario == "task" else (shares * own).sum(1, keepdim=True)
            probabilities = probabilities + share * answer
        outputs = F.one_hot(syllabus.output_of[:learned], len(syllabus.outputs)).float()
        return (probabilities @ outputs + 1e-30).log()


def _layer(x: Tensor, weights: Tensor) -> Tensor:
    return F.linear(x, weights[:, :-1], weights[:, -1])


def _with_bias(layer: Any) -> Tensor:
    return torch.cat([layer.weight, layer.bias[:, None]], dim=1).detach()
