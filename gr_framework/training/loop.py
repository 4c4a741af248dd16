"""The one gradient loop, used by generators, solvers and compression."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gr_framework.devices import average_across_ranks, copy_from_first_rank, full_width_products, mixed_precision, rank
from gr_framework.errors import ScholarError
from gr_framework.options import REPORT_EVERY, Training
from gr_framework.randomness import seeded
from gr_framework.training.monitor import Monitor
from gr_framework.training.optimiser import Optimiser

Terms = dict[str, Tensor]
ParameterGroups = Sequence[tuple[Sequence[Tensor], float]]  # parameters, and their multiple of the learning rate


@dataclass(frozen=True)
class Objective:
    """What to minimise: at each step, the sum of the named terms in `loss(source(step))`."""

    module: nn.Module
    source: Callable[[int], Any]
    loss: Callable[[Any], Terms]
    _: KW_ONLY
    repeats: int = 1  # updates per step, each with its own index
    around_update: Callable[[int], AbstractContextManager[Any]] = nullcontext
    frozen_statistics: bool = False
    groups: ParameterGroups = ()  # parameters in no group learn at the full rate


@full_width_products()
def optimise(
    phase: str, task: int, seed: int, settings: Training, objectives: Sequence[Objective], monitor: Monitor
) -> None:
    # glibc hands freed memory back to the system, and faults it in again at every step, unless it has seen
    # a block this large come and go ("dynamic mmap threshold" in mallopt(3); measured in docs/speed.md).
    torch.empty(30 * 2**20, dtype=torch.uint8)
    learners = [_Learner(objective, settings) for objective in objectives]
    state = {f"{n}.{key}": value for n, learner in enumerate(learners) for key, value in learner.state().items()}
    saved, first_step = monitor.recall(phase), 0
    if saved.keys() == {*state, "step"}:
        first_step = int(saved["step"])
        for key, tensor in state.items():
            tensor.copy_(saved[key])
    where = f"task {task + 1}, {phase}"
    recent: list[Terms] = []
    for step in range(first_step, settings.steps):
        with seeded(seed, task, phase, step, rank()):
            recent.append({name: term for learner in learners for name, term in learner.step(step).items()})
        done = step + 1
        monitor.on_step(phase, done, settings.steps)
        if done % REPORT_EVERY == 0 or done == settings.steps:
            monitor.on_losses(phase, done, settings.steps, _means(recent, done, where))
            monitor.on_state(phase, {**state, "step": torch.tensor(done)}, done == settings.steps)
            recent.clear()
    # The last update has no later loss to give it away.
    if not all(tensor.isfinite().all() for learner in learners for tensor in learner.parameters):
        raise ScholarError(f"the weights are not finite after {where} step {settings.steps}; try a lower learning rate")
    for learner in learners:
        learner.finish()


@full_width_products()
def minimise(name: str, settings: Training, objective: Objective) -> None:
    """The loop for a throwaway network: at any time, in this process alone, unwatched and without snapshots."""
    learner = _Learner(objective, settings, shared=False)
    with torch.enable_grad(), torch.autocast(learner.parameters[0].device.type, enabled=False):
        for step in range(settings.steps):
            learner.step(step)
            torch.clear_autocast_cache()  # inside a caller's autocast, casts of the old weights would live on
    if not all(tensor.isfinite().all() for tensor in learner.parameters):
        raise ScholarError(f"the weights are not finite after {name}; try a lower learning rate")
    learner.finish()


def _means(recent: list[Terms], done: int, where: str) -> dict[str, float]:
    """A term that a step leaves out counts as zero there."""
    zeros = {name: torch.zeros_like(term) for terms in recent for name, term in terms.items()}
    values = torch.stack([term.float() for terms in recent for term in (zeros | terms).values()]).view(len(recent), -1)
    average_across_ranks([values])
    if faults := values.isfinite().logical_not().nonzero().tolist():
        name, step = list(zeros)[faults[0][1]], done - len(recent) + faults[0][0] + 1
        raise ScholarError(f"the loss '{name}' is not finite in {where} step {step}; try a lower learning rate")
    return dict(zip(zeros, values.mean(0).tolist(), strict=True))


class _Learner:
    """An objective with its optimisers and its running average of weights."""

    def __init__(self, objective: Objective, settings: Training, shared: bool = True) -> None:
        self.objective, self.settings, self.shared = objective, settings, shared
        objective.module.train()
        for layer in objective.module.modules():
            if objective.frozen_statistics and hasattr(layer, "running_mean"):
                layer.eval()
        self.parameters: list[Tensor] = [p for p in objective.module.parameters() if p.requires_grad]
        rates = dict.fromkeys(self.parameters, 1.0) | {p: rate for group, rate in objective.groups for p in group}
        self.optimisers = [
            Optimiser([p for p in self.parameters if rates[p] == rate], settings, rate)
            for rate in sorted({rates[p] for p in self.parameters})
        ]
        self.averages = [p.detach().clone() for p in self.parameters if settings.average]

    def step(self, step: int) -> Terms:
        objective, settings = self.objective, self.settings
        for index in range(step * objective.repeats, (step + 1) * objective.repeats):
            batch = objective.source(index)  # it may run other networks, at their own precision
            with mixed_precision(self.parameters[0].device, settings.mixed_precision):
                terms = objective.loss(batch)
            gradients = torch.autograd.grad(list(terms.values()), self.parameters, materialize_grads=True)
            if self.shared:
                average_across_ranks(gradients)
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                # The fused optimisers walk memory in order, so both must be laid out alike.
                same_layout = gradient.stride() == parameter.stride()
                parameter.grad = gradient if same_layout else torch.empty_like(parameter).copy_(gradient)
            with objective.around_update(index):
                for optimiser in self.optimisers:
                    optimiser.update(step)
        if self.averages:
            # The decay starts low, so that a short run's average is not mostly its starting point.
            decay = min(settings.average, (1 + step) / (10 + step))
            torch._foreach_lerp_(self.averages, [parameter.detach() for parameter in self.parameters], 1 - decay)
        return {name: term.detach() for name, term in terms.items()}

    def finish(self) -> None:
        for average, parameter in zip(self.averages, self.parameters, strict=False):
            parameter.detach().copy_(average)
        self.objective.module.eval().zero_grad()
        if self.shared:
            copy_from_first_rank(self.objective.module.buffers())

    def state(self) -> dict[str, Tensor]:
        """Live tensors: copying into them restores a saved state."""
        kept = [*(tensor for optimiser in self.optimisers for tensor in optimiser.state), *self.averages]
        return self.objective.module.state_dict(prefix="module.") | {f"optimiser.{i}": t for i, t in enumerate(kept)}
