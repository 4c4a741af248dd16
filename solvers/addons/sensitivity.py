"""Means of per-row gradients, squared or absolute, for any network.

Each parameter takes the quickest of three ways that is right for it:
1. By layer. One backward pass over a batch gives each row's gradient at a layer's output. That, with
   the layer's input, gives the row's gradient for the layer's parameters, if nothing else uses them.
2. Vectorised. `vmap` differentiates the whole network for many rows at once.
3. One row at a time, where `vmap` cannot follow the network.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap

from gr_framework import Lesson, Rows, ScholarError, as_float, spread
from solvers.addons.layerwise import Magnitude, layer_sums
from solvers.addons.tracing import LINEAR, recording, survey, trainable

MOST_ROWS = 128
MEMORY = 2**31  # bytes for one batch's activations and per-row gradients

Terms = Callable[[Tensor], Tensor]  # logits (n, outputs) -> (n, k): the k numbers to differentiate for each row
Sums = Iterator[tuple[Tensor, Tensor]]  # parameters, each with a part of its sum over the rows


class TaskLogits(nn.Module):
    """The solver through the add-ons' gates, with the outputs that this task trains."""

    def __init__(self, lesson: Lesson) -> None:
        super().__init__()
        self.lesson, self.solver = lesson, lesson.classifier.solver

    def forward(self, x: Tensor) -> Tensor:
        lesson = self.lesson
        logits = lesson.classifier(x, torch.full((len(x),), lesson.task, device=x.device)).logits
        return logits[:, lesson.syllabus.old_outputs :] if lesson.classifier.scenario == "task" else logits


def some_rows(rows: Rows, count: int | None) -> Tensor:
    if count is None or count >= len(rows):
        return rows.x
    return rows.x[spread(torch.ones(len(rows)), count).to(rows.x.device)]


def mean_sensitivity(
    network: nn.Module, x: Tensor, terms: Terms, magnitude: Magnitude, hebbian: bool = False
) -> list[Tensor]:
    """For each parameter: magnitude(a term's gradient for one row), summed over terms, mean over rows.

    Frozen and unused parameters get zeros. With `hebbian`, each layer but the last has a term of its
    own instead: the squared norm of its output after a ReLU.
    """
    totals: dict[Tensor, Tensor] = {parameter: torch.zeros_like(parameter) for parameter in network.parameters()}
    device = next(iter(totals)).device
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # vmap loops over some operations
        found = survey(network, as_float(x[:: max(len(x) // 3, 1)].to(device)))
        by_layer = {parameter for layer in found.layers for parameter in layer.parameters()}
        others = {name: parameter for name, parameter in trainable(network).items() if parameter not in by_layer}
        if hebbian and others:
            raise ScholarError(f"Hebb's rule needs plain ReLU layers, unlike {next(iter(others))}; set hebbian=false")

        for rows in x.split(_batch_size(found.bytes_per_row, found.layers, others.values())):
            rows = as_float(rows.to(device))
            if found.layers:
                _add(totals, _by_layer(network, found.layers, rows, terms, magnitude, hebbian))
            if others:
                way = _vectorised if found.vectorises else _one_row_at_a_time
                _add(totals, way(network, others, rows, terms, magnitude))
    return [total / len(x) for total in totals.values()]


def _batch_size(activations: int, layers: list[nn.Module], others: Iterable[Tensor]) -> int:
    """As many rows as fit in `MEMORY`, given the bytes of one row's activations."""
    one_layer = max((parameter.nbytes for layer in layers for parameter in layer.parameters()), default=0)
    gradients = max(one_layer, 3 * sum(parameter.nbytes for parameter in others))  # with magnitudes and their sum
    return min(max(MEMORY // (2 * activations + gradients + 1), 1), MOST_ROWS)


def _add(totals: dict[Tensor, Tensor], sums: Sums) -> None:
    for parameter, part in sums:
        totals[parameter] += part


def _by_layer(
    network: nn.Module, layers: list[nn.Module], x: Tensor, terms: Terms, magnitude: Magnitude, hebbian: bool
) -> Sums:
    with recording(layers) as calls:
        logits = network(x)
    outputs = [call.output for call in calls]
    # In a linear layer a row's gradient is an outer product. Both magnitudes factor over a product,
    # so one matrix product serves every row and every term.
    factors: dict[nn.Module, Tensor] = {
        call.layer: torch.zeros_like(call.output)
        for call in calls
        if isinstance(call.layer, LINEAR) and call.input.ndim == 2
    }
    for term in terms(logits).sum(0):
        local = [2 * output.detach().relu() for output in outputs[:-1]] if hebbian else []
        gradients = [*local, *torch.autograd.grad(term, outputs[len(local) :], retain_graph=True)]
        for call, gradient in zip(calls, gradients, strict=True):
            if call.layer in factors:
                factors[call.layer] += magnitude(gradient)
            else:
                yield from _named(trainable(call.layer), layer_sums(call, gradient, magnitude))
    for call in calls:
        if (factor := factors.get(call.layer)) is not None:
            sums = {"weight": factor.T @ magnitude(call.input), "bias": factor.sum(0)}
            yield from _named(trainable(call.layer), sums)


def _vectorised(
    network: nn.Module, parameters: dict[str, Tensor], x: Tensor, terms: Terms, magnitude: Magnitude
) -> Sums:
    values = {name: parameter.detach() for name, parameter in parameters.items()}

    def one_row(row: Tensor) -> dict[str, Tensor]:
        row_terms, pull_back = vjp(lambda weights: terms(functional_call(network, weights, row[None]))[0], values)[:2]
        sums = {name: torch.zeros_like(value) for name, value in values.items()}
        for one_term in torch.eye(len(row_terms), dtype=row_terms.dtype, device=row.device):
            sums = {name: sums[name] + magnitude(gradient) for name, gradient in pull_back(one_term)[0].items()}
        return sums

    try:
        with torch.no_grad():  # `vjp` still differentiates, but no graph is kept for the other parameters
            each_row = vmap(one_row, randomness="different")(x)
    except RuntimeError:  # some operations vectorise forwards only
        return _one_row_at_a_time(network, parameters, x, terms, magnitude)
    return _named(parameters, {name: each.sum(0) for name, each in each_row.items()})


def _one_row_at_a_time(
    network: nn.Module, parameters: dict[str, Tensor], x: Tensor, terms: Terms, magnitude: Magnitude
) -> Sums:
    wanted = list(parameters.values())
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in network.modules())
    for row in x:
        # cuDNN's recurrent layers have no backward pass in eval mode.
        with torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext():
            row_terms = terms(network(row[None]))[0]
        for term in row_terms:
            gradients = torch.autograd.grad(term, wanted, retain_graph=True, materialize_grads=True)
            for parameter, gradient in zip(wanted, gradients, strict=True):
                yield parameter, magnitude(gradient.detach().to_dense())


def _named(parameters: dict[str, Tensor], sums: dict[str, Tensor]) -> Sums:
    return ((parameter, sums[name]) for name, parameter in parameters.items())
