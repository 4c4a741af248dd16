"""What a network does with its parameters, found by running it on a few rows."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from gr_framework import GrowingLinear

LINEAR = (nn.Linear, GrowingLinear)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LayerNorm, nn.GroupNorm)


class Call(NamedTuple):
    layer: nn.Module
    input: Tensor
    output: Tensor


class Survey(NamedTuple):
    layers: list[nn.Module]  # those whose input and output tell each row's whole gradient
    vectorises: bool  # `vmap` can run the network on each row alone
    bytes_per_row: int  # what the backward pass needs kept


def trainable(module: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def is_plain(layer: nn.Module) -> bool:
    """A standard layer, unaltered. A subclass, a parametrisation or a hook could compute anything."""
    altered = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
    return type(layer) in (*LINEAR, *CONVOLUTIONS, *NORMS) and not altered


@contextmanager
def recording(layers: Collection[nn.Module]) -> Iterator[list[Call]]:
    calls = []

    def record(layer: nn.Module, arguments: tuple[Tensor, ...], keywords: dict[str, Tensor], output: Tensor) -> Tensor:
        calls.append(Call(layer, (*arguments, *keywords.values())[0].detach(), output))
        return output.clone()  # an in-place ReLU must not overwrite the record

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record, with_kwargs=True))
        yield calls


def survey(network: nn.Module, x: Tensor) -> Survey:
    """Compare the network on the rows `x` together with the network on each row alone."""
    plain = [layer for layer in network.modules() if is_plain(layer) and trainable(layer)]
    with recording(plain) as calls, _kept_for_backward(network) as kept:
        logits = network(x)
    bytes_per_row = sum(kept.values()) // len(x)
    alone = _each_row_alone(network, plain, x)
    if alone is None:
        return Survey([], False, bytes_per_row)
    *outputs_alone, logits_alone = alone
    if len(outputs_alone) != len(calls) or not _same_rows(logits, logits_alone):
        return Survey([], True, bytes_per_row)

    uses, times_called = _uses(logits), Counter(call.layer for call in calls)
    layers = [
        call.layer
        for call, output_alone in zip(calls, outputs_alone, strict=True)
        if times_called[call.layer] == 1
        and uses[call.output.grad_fn]
        and all(uses[parameter] == 1 for parameter in trainable(call.layer).values())
        and _same_rows(call.output, output_alone)
    ]
    return Survey(layers, True, bytes_per_row)


def _each_row_alone(network: nn.Module, layers: list[nn.Module], x: Tensor) -> list[Tensor] | None:
    """The layers' outputs and then the logits, or None if `vmap` cannot be trusted with this network."""
    parameters = trainable(network)
    stand_ins = {name: parameter.detach().requires_grad_() for name, parameter in parameters.items()}

    def one_row(row: Tensor) -> list[Tensor]:
        with recording(layers) as calls:
            logits = functional_call(network, stand_ins, row[None])
        return [*(call.output for call in calls), logits]

    try:
        outputs = vmap(one_row)(x)
    except RuntimeError:  # as when the network branches on its input's values
        return None
    uses = _uses(outputs[-1])
    bypassed_stand_ins = any(uses[parameter] for parameter in parameters.values())  # as through a plain list
    return None if bypassed_stand_ins else outputs


def _same_rows(together: Tensor, alone: Tensor) -> bool:
    """Whether index i of the first axis is what row i gives by itself, up to rounding."""
    if alone.shape != (len(together), 1, *together.shape[1:]):
        return False
    return bool((together - alone[:, 0]).norm() <= 1e-3 * together.norm())


def _uses(output: Tensor) -> Counter[Any]:
    """For each parameter and each operation behind `output`, how many operations take it as an input."""
    uses: Counter[Any] = Counter()
    waiting = [output.grad_fn] if output.grad_fn else []
    while waiting:
        for node, _ in waiting.pop().next_functions:
            source = getattr(node, "variable", node)
            if node is not None and not uses[source]:
                waiting.append(node)
            uses[source] += node is not None
    return uses


@contextmanager
def _kept_for_backward(network: nn.Module) -> Iterator[dict[int, int]]:
    """The size of each block of memory that autograd holds on to, weights aside."""
    weights = {parameter.untyped_storage().data_ptr() for parameter in network.parameters()}
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        if not tensor.is_sparse and (block := tensor.untyped_storage()).data_ptr() not in weights:
            sizes[block.data_ptr()] = block.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield sizes
