"""TOPIC (Tao et al. 2020): few-shot class-incremental learning that preserves a neural gas."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Addon, Classifier, ExemplarStore, Lesson, Plan, ScholarError, Step, as_float, spread
from solvers.addons.neural_gas import NeuralGas
from solvers.addons.updates import held_back, old_head, shared_parameters

GAS_BATCH = 64  # rows that move the nodes at once


def anchor_loss(features: Tensor, centroids: Tensor, variances: Tensor) -> Tensor:
    """(phi(z) - m)^T Lambda^-1 (phi(z) - m), for each node."""
    return ((features - centroids).square() / variances).sum(1)


class TOPIC(Addon):
    """Anchors old features with a neural gas, each of whose nodes stores one real row."""

    class Config(Addon.Config):
        nodes: PositiveInt = 400
        nodes_per_class: PositiveInt = 5  # grown by each later task
        anchor: NonNegativeFloat = 0.5
        min_max: NonNegativeFloat = 0.005
        rate: PositiveFloat = 0.02
        reach: PositiveFloat = 1.0
        lifetime: PositiveInt = 200
        gas_steps: PositiveInt = 10_000
        anchors_per_step: PositiveInt = 64
        rehearse: bool = True  # the nodes' rows also join the cross-entropy

    config: Config
    adjustable = ("anchor", "min_max", "nodes_per_class", "gas_steps", "anchors_per_step", "rehearse")
    scenarios = ("class",)
    scenario_reason = "it places new classes among old ones"
    terms = ("anchor", "min_max")
    variances: Tensor

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the exemplars"}

    def build(self, classifier: Classifier) -> None:
        if not shared_parameters(classifier):
            raise ScholarError(
                "topic anchors learned features, and this solver is linear or frozen; set --mlp.hidden=256"
            )
        self.store = ExemplarStore()
        self.gas = NeuralGas(self.config.rate, self.config.reach, self.config.lifetime)
        self.register_buffer("variances", torch.empty(0))

    def begin_task(self, lesson: Lesson) -> Plan:
        if lesson.teacher is None:
            return Plan()
        if not self.config.rehearse:  # nothing would unlearn a random start's claims on old rows
            lesson.classifier.solver.head.weight.detach()[lesson.syllabus.old_outputs :] = 0
        old = self.store.rows
        self._old = len(old)
        self.gas.centroids = lesson.infer(old).features
        self._margin = float(torch.cdist(self.gas.centroids, self.gas.centroids).max())
        self._grow(
            lesson, [rows[torch.randperm(len(rows))[: self.config.nodes_per_class]] for rows in lesson.rows.groups()]
        )
        labels = lesson.syllabus.output_of[self.store.conditions]
        self._labels = labels[self._old :]
        rivals = (self.gas.ages[self._old :] > 0) & (self._labels[:, None] != labels)
        # The new nodes and their rivals are recomputed at every step, so that both can move apart.
        self._live = (
            rivals.any(0)
            .index_fill_(0, torch.arange(self._old, len(labels), device=lesson.device), True)
            .nonzero()[:, 0]
        )
        self._rivals = rivals[:, self._live]
        return Plan(stored=old if self.config.rehearse else None, freeze_statistics=True)

    def loss(self, step: Step) -> dict[str, Tensor]:
        if step.lesson.teacher is None:
            return {}
        batch, lesson = step.batch, step.lesson
        anchors = torch.randperm(self._old, device=lesson.device)[: self.config.anchors_per_step]
        rows = self.store.rows[torch.cat([anchors, self._live])]
        features = lesson.classifier(as_float(rows.x), lesson.syllabus.task_of[rows.conditions]).features
        anchored, live = features[: len(anchors)], features[len(anchors) :]
        new = live[-len(self._labels) :]
        own = batch.targets[:, None] == self._labels
        to_own = _distances(step.output.features, new).masked_fill(~own, torch.inf).amin(1)
        pull = to_own.where(own.any(1), 0).sum() / own.any(1).sum().clamp(min=1)
        push = (F.relu(self._margin - _distances(new, live)) * self._rivals).sum(1).mean()
        drift = anchor_loss(anchored, self.gas.centroids[anchors], self.variances[anchors]).mean()
        return {
            "anchor": self.config.anchor * drift / features.shape[1],
            "min_max": self.config.min_max * (pull + push),
        }

    @contextmanager
    def around_update(self, lesson: Lesson, step: int) -> Iterator[None]:
        """Anchors hold only features. Without rehearsal, the head's old outputs must be held too."""
        with held_back([] if self.config.rehearse else [(tensor, 1) for tensor in old_head(lesson)]):
            yield

    def end_task(self, lesson: Lesson) -> None:
        if lesson.teacher is None:
            self._grow(lesson, [spread(lesson.rows.evenly(), min(self.config.nodes, len(lesson.rows))).unique()])

    def _grow(self, lesson: Lesson, seeds: list[Tensor]) -> None:
        """Add nodes at these rows, fit them to the task, and give each its row and variance."""
        features, first = lesson.infer(lesson.rows).features, len(self.gas.centroids)
        self.gas.grow(features[torch.cat(seeds)])
        order = spread(torch.ones(len(features)), min(self.config.gas_steps, 20 * len(features)))
        for rows in order.to(lesson.device).split(GAS_BATCH):
            self.gas.adapt(features[rows], first)
        centroids = self.gas.centroids[first:]
        distances = torch.cdist(features, centroids)
        winners = distances.argmin(1)
        if first:  # a grown node stands for the class that it was grown for
            distances[lesson.rows.conditions[:, None] != lesson.rows.conditions[torch.cat(seeds)]] = torch.inf
        squares = (features - centroids[winners]).square()
        membership = F.one_hot(winners, len(centroids)).T.float()
        variances = membership @ squares / membership.sum(1, keepdim=True).clamp(min=1)
        floor = self.variances.mean() if first else squares.mean() + 1e-3 * features.square().mean() + 1e-12
        self.variances = torch.cat([self.variances, variances.clamp(min=floor)])
        self.store.add(lesson.rows[distances.argmin(0)])


def _distances(a: Tensor, b: Tensor) -> Tensor:
    """By a matrix product. The floor keeps the gradient finite between a node and its own row."""
    squares = torch.addmm(a.square().sum(1, keepdim=True) + b.square().sum(1), a, b.T, alpha=-2)
    return squares.clamp(min=1e-8).sqrt()
