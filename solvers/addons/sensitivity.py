"""Means of per-sample gradients, squared or absolute, from whole batches.

In eval mode rows do not interact. So one backward pass gives each row's gradient at a layer's
output, and that, with the layer's input, gives the row's gradient for the layer's parameters.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap

from gr_framework import Lesson
from gr_framework.data.inputs import as_float
from gr_framework.training.feeds import Rows, spread
from gr_framework.training.layers import GrowingLinear

Magnitude = Callable[[Tensor], Tensor]
# (logits of the active outputs, each layer's output) -> sets of gradients at those outputs
Signals = Callable[[Tensor, list[Tensor]], Iterable[Iterable[Tensor]]]


class Call(NamedTuple):
    layer: nn.Module
    input: Tensor
    output: Tensor

    @property
    def is_linear(self) -> bool:
        return isinstance(self.layer, nn.Linear | GrowingLinear) and self.input.ndim == 2


def some_rows(rows: Rows, count: int | None) -> Tensor:
    if count is None or count >= len(rows):
        return rows.x
    return rows.x[spread(torch.ones(len(rows)), count).to(rows.x.device)]


def mean_sensitivity(lesson: Lesson, x: Tensor, signals: Signals, magnitude: Magnitude) -> list[Tensor]:
    """For each solver parameter: magnitude(one row's gradient), summed over signals, mean over rows."""
    totals: dict[Tensor, Tensor] = {
        parameter: torch.zeros_like(parameter) for parameter in lesson.scholar.solver.parameters()
    }
    for rows in x.split(128):
        logits, calls = _trace(lesson, as_float(rows.to(lesson.device)))
        for parameter, total in _sums(calls, signals(logits, [call.output for call in calls]), magnitude):
            totals[parameter] += total
    return [total / len(x) for total in totals.values()]


def _trace(lesson: Lesson, x: Tensor) -> tuple[Tensor, list[Call]]:
    calls = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        calls.append(Call(layer, inputs[0].detach(), output))
        return output.clone()  # an in-place ReLU must not overwrite the record

    with ExitStack() as hooks:
        for layer in lesson.scholar.solver.modules():
            if list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_hook(record))
        logits = lesson.scholar.run_solver(x, torch.full((len(x),), lesson.task, device=x.device)).logits
    return logits[:, lesson.syllabus.old_outputs :] if lesson.scholar.scenario == "task" else logits, calls


def _sums(
    calls: list[Call], gradient_sets: Iterable[Iterable[Tensor]], magnitude: Magnitude
) -> Iterator[tuple[Tensor, Tensor]]:
    """Parameters, each with a part of its sum over the batch."""
    # In a linear layer a row's gradient is an outer product. Both magnitudes factor over a product,
    # so one matrix product serves every row and every signal.
    factors = {index: torch.zeros_like(call.output) for index, call in enumerate(calls) if call.is_linear}
    for gradients in gradient_sets:
        for index, (call, gradient) in enumerate(zip(calls, gradients, strict=True)):
            if call.is_linear:
                factors[index] += magnitude(gradient.detach())
            else:
                yield from _by_parameter(call, _row_by_row(call, gradient.detach(), magnitude))
    for index, factor in factors.items():
        call = calls[index]
        yield from _by_parameter(call, {"weight": factor.T @ magnitude(call.input), "bias": factor.sum(0)})


def _row_by_row(call: Call, gradient: Tensor, magnitude: Magnitude) -> dict[str, Tensor]:
    values = {name: parameter.detach() for name, parameter in call.layer.named_parameters(recurse=False)}

    def one_row(x: Tensor, upstream: Tensor) -> dict[str, Tensor]:
        return vjp(lambda weights: functional_call(call.layer, weights, x[None]), values)[1](upstream[None])[0]

    return {name: magnitude(each).sum(0) for name, each in vmap(one_row)(call.input, gradient).items()}


def _by_parameter(call: Call, sums: dict[str, Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    return ((parameter, sums[name]) for name, parameter in call.layer.named_parameters(recurse=False))
