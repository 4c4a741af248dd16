"""One layer's per-row gradients, from its input and the gradient at its output."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap
from torch.nn import functional as F

from solvers.addons.tracing import LINEAR, Call

WIDE = 2**18  # weights, beyond which vmap's grouped convolution is far slower than a matrix product
CACHED = 2**19  # numbers that stay in a CPU's cache

Magnitude = Callable[[Tensor], Tensor]


def layer_sums(call: Call, gradient: Tensor, magnitude: Magnitude) -> dict[str, Tensor]:
    """For each of the layer's parameters, the sum over rows of magnitude(the row's gradient)."""
    layer, x = call.layer, call.input
    if isinstance(layer, LINEAR):
        inputs, gradients = (each.reshape(len(x), -1, each.shape[-1]) for each in (x, gradient))
        return _of_linear_map(inputs, gradients, magnitude)
    if isinstance(layer, nn.Conv2d) and layer.weight.numel() > WIDE:
        padding = layer.padding
        if layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(padding, str):
            patches = F.unfold(x, layer.kernel_size, layer.dilation, padding, layer.stride)
            sums = _of_linear_map(patches.mT, gradient.flatten(2).mT, magnitude)
            return sums | {"weight": sums["weight"].view(layer.weight.shape)}
    return _of_any_layer(call, gradient, magnitude)


def _of_linear_map(inputs: Tensor, gradients: Tensor, magnitude: Magnitude) -> dict[str, Tensor]:
    """Both are (rows, positions, width). A row's gradient is a sum of outer products, one for each position."""
    bias = magnitude(gradients.sum(1)).sum(0)
    if inputs.shape[1] == 1:  # a magnitude factors over a lone product
        return {"weight": magnitude(gradients[:, 0]).T @ magnitude(inputs[:, 0]), "bias": bias}
    weight = inputs.new_zeros(gradients.shape[2], inputs.shape[2])
    rows = max(CACHED // weight.numel(), 1) if inputs.is_cpu else len(inputs)
    for some_inputs, some_gradients in zip(inputs.split(rows), gradients.split(rows), strict=True):
        weight += magnitude(some_gradients.mT @ some_inputs).sum(0)
    return {"weight": weight, "bias": bias}


def _of_any_layer(call: Call, gradient: Tensor, magnitude: Magnitude) -> dict[str, Tensor]:
    values = {name: parameter.detach() for name, parameter in call.layer.named_parameters()}

    def one_row(x: Tensor, upstream: Tensor) -> dict[str, Tensor]:
        return vjp(lambda weights: functional_call(call.layer, weights, x[None]), values)[1](upstream[None])[0]

    return {name: magnitude(each).sum(0) for name, each in vmap(one_row)(call.input, gradient).items()}
