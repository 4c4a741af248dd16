"""Taking over a classifier that was trained elsewhere."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gr_framework.components.network import Network
from gr_framework.data.labels import Label
from gr_framework.errors import ScholarError
from gr_framework.randomness import seeded

ASSUMED_ROWS = 1000  # of each class; this matters only against new rows of the same class


def trial_images(shape: Sequence[int]) -> Tensor:
    if len(shape) != 3 or min(shape) < 1:
        raise ScholarError(f"shape is {tuple(shape)}; give that of one image, as (channels, height, width)")
    with seeded("trial images"):
        return torch.rand(2, *shape)


@torch.no_grad()
def split_classifier(module: nn.Module, classes: Sequence[Label], x: Tensor) -> tuple[nn.Module, nn.Linear]:
    """A copy of `module` that stops at its features, and the linear layer that turned those into logits."""
    if len(set(map(str, classes))) < len(classes):
        raise ScholarError("classes names a class twice; give one label for each of the module's outputs")
    network = Network(module)
    body, called = network.body.cpu().eval(), []
    linear = {layer: name for name, layer in body.named_modules() if isinstance(layer, nn.Linear) and name}
    hooks = [layer.register_forward_hook(lambda layer, *_: called.append(layer)) for layer in linear]
    logits = _tried(body, x)
    for hook in hooks:
        hook.remove()
    if not called:
        raise ScholarError("the module uses no nn.Linear layer; make it end in one that gives the logits")
    head = called[-1]
    if head.out_features != len(classes):
        raise ScholarError(f"the module has {head.out_features} outputs; give as many classes, not {len(classes)}")
    body.set_submodule(linear[head], nn.Identity())
    features = _tried(body, x)
    if features.shape != (len(x), head.in_features) or not torch.allclose(head(features), logits, atol=1e-4):
        raise ScholarError("the module changes its last nn.Linear layer's output; make it return those raw logits")
    return body, head


def _tried(module: nn.Module, x: Tensor) -> Tensor:
    try:
        output = module(x.clone())
    except Exception as error:  # the user's code can fail in any way
        reason = " ".join(str(error).split())
        raise ScholarError(f"the module cannot take images of {tuple(x.shape[1:])} ({reason}); check shape") from error
    if not isinstance(output, Tensor):
        raise ScholarError(f"the module returns a {type(output).__name__}; make it return one tensor of logits")
    return output
