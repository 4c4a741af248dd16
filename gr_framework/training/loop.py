"""The one gradient loop, used by generators, solvers and compression."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from gr_framework.devices import average_across_ranks, copy_from_first_rank, full_width_products, mixed_precision, rank
from gr_framework.errors import ScholarError
from gr_framework.options import Training
from gr_framework.randomness import seeded
from gr_framework.training.monitor import Monitor

Terms = dict[str, Tensor]

REPORT_EVERY = 50  # losses are read this rarely because a read makes the host wait for a GPU
WARM_UP = 0.1


@dataclass(frozen=True)
class Objective:
    """A module, and the named terms whose sum it minimises at each step."""

    module: nn.Module
    losses: Callable[[int], Terms]
    repeats: int = 1  # updates per step, each with its own index
    around_update: Callable[[int], AbstractContextManager[Any]] = nullcontext
    frozen_statistics: bool = False


@full_width_products()
def optimise(
    phase: str, task: int, seed: int, settings: Training, objectives: Sequence[Objective], monitor: Monitor
) -> None:
    # glibc hands freed memory back to the system, and faults it in again at every step, unless it
    # has seen a block this large come and go (see "dynamic mmap threshold" in mallopt(3)).
    torch.empty(30 * 2**20, dtype=torch.uint8)
    learners = [_Learner(objective, settings) for objective in objectives]
    state = {f"{n}.{key}": value for n, learner in enumerate(learners) for key, value in learner.state().items()}
    if saved := monitor.recall(phase):
        for key, tensor in state.items():
            tensor.copy_(saved[key])
    where = f"task {task + 1}, {phase}"
    recent: list[Terms] = []
    for step in range(int(saved.get("step", 0)), settings.steps):
        with seeded(seed, task, phase, step, rank()):
            recent.append({name: term for learner in learners for name, term in learner.step(step).items()})
        done = step + 1
        if done % REPORT_EVERY == 0 or done == settings.steps:
            monitor.on_losses(phase, done, settings.steps, _means(recent, done, where))
            monitor.on_state(phase, {**state, "step": torch.tensor(done)}, done == settings.steps)
            recent.clear()
    # The last update has no later loss to give it away.
    if not all(tensor.isfinite().all() for learner in learners for tensor in learner.parameters):
        raise ScholarError(f"the weights are not finite after {where} step {settings.steps}; try a lower learning rate")
    for learner in learners:
        learner.finish()


def learning_rate(settings: Training, step: int) -> float:
    progress = (step + 0.5) / settings.steps
    if settings.schedule == "cosine":
        return settings.lr * min(progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
    drops = sum(progress > milestone for milestone in settings.milestones) if settings.schedule == "steps" else 0
    return settings.lr * settings.milestone_factor**drops


def _means(recent: list[Terms], done: int, where: str) -> dict[str, float]:
    """A term that a step leaves out counts as zero there."""
    template = {name: torch.zeros_like(term) for terms in recent for name, term in terms.items()}
    values = torch.stack([term.float() for terms in recent for term in (template | terms).values()]).view(
        len(recent), -1
    )
    average_across_ranks([values])
    if faults := values.isfinite().logical_not().nonzero().tolist():
        name, step = list(template)[faults[0][1]], done - len(recent) + faults[0][0] + 1
        raise ScholarError(f"the loss '{name}' is not finite in {where} step {step}; try a lower learning rate")
    return dict(zip(template, values.mean(0).tolist(), strict=True))


class _Learner:
    """An objective with its optimiser's state and its running average of weights."""

    def __init__(self, objective: Objective, settings: Training) -> None:
        self.objective, self.settings = objective, settings
        self.parameters: list[Tensor] = [p for p in objective.module.parameters() if p.requires_grad]
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters if settings.optimiser == "adam"]
        self.counts = [p.new_zeros(()) for p in self.parameters]
        self.averages = [p.detach().clone() for p in self.parameters if settings.average]
        for module in objective.module.modules():
            module.training = not (objective.frozen_statistics and hasattr(module, "running_mean"))

    def step(self, step: int) -> Terms:
        objective, settings = self.objective, self.settings
        for index in range(step * objective.repeats, (step + 1) * objective.repeats):
            with mixed_precision(self.parameters[0].device, settings.mixed_precision):
                terms = objective.losses(index)
            gradients = torch.autograd.grad(list(terms.values()), self.parameters, materialize_grads=True)
            average_across_ranks(gradients)
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                # The fused optimisers walk memory in order, so both must be laid out alike.
                same_layout = gradient.stride() == parameter.stride()
                parameter.grad = gradient if same_layout else torch.empty_like(parameter).copy_(gradient)
            with objective.around_update(index):
                self._update(learning_rate(settings, step))
        # The decay starts low, so that a short run's average is not mostly its starting point.
        decay = min(settings.average, (1 + step) / (10 + step))
        for average, parameter in zip(self.averages, self.parameters, strict=False):
            average.lerp_(parameter.detach(), 1 - decay)
        return {name: term.detach() for name, term in terms.items()}

    def finish(self) -> None:
        for average, parameter in zip(self.averages, self.parameters, strict=False):
            parameter.detach().copy_(average)
        self.objective.module.eval().zero_grad()
        copy_from_first_rank(self.objective.module.buffers())

    def state(self) -> dict[str, Tensor]:
        """Live tensors: copying into them restores a saved state."""
        optimiser = enumerate([*self.means, *self.squares, *self.counts, *self.averages])
        return self.objective.module.state_dict(prefix="module.") | {f"optimiser.{i}": value for i, value in optimiser}

    @torch.no_grad()
    def _update(self, lr: float) -> None:
        """torch's functional optimisers: its classes import the compiler, at 2 s and 150 MB."""
        settings = self.settings
        gradients: Any = [parameter.grad for parameter in self.parameters]
        shared: dict[str, Any] = {"lr": lr, "weight_decay": settings.weight_decay, "fused": True, "maximize": False}
        if settings.optimiser == "adam":
            shared |= {"beta1": settings.momentum, "beta2": settings.beta2, "eps": 1e-8, "amsgrad": False}
            adamw(self.parameters, gradients, self.means, self.squares, [], self.counts, **shared)
        else:
            momenta: Any = self.means if settings.momentum else [None] * len(self.means)
            sgd(self.parameters, gradients, momenta, momentum=settings.momentum, dampening=0, nesterov=False, **shared)
