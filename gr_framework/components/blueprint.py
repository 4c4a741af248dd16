"""A chain of torch's own layers as text, so that a checkpoint can rebuild it without running any user's code."""

import ast
from typing import Any

import torch
from torch import nn

from gr_framework.errors import ScholarError


def blueprint_of(module: nn.Module) -> str | None:
    """Such as "Sequential(Flatten(), Linear(64, 32))", or None unless that rebuilds the module exactly."""
    text = _written(module)
    try:
        with torch.device("meta"):
            return text if _traits(from_blueprint(text)) == _traits(module) else None
    except ScholarError:
        return None


def from_blueprint(text: str) -> nn.Module:
    """The text is parsed, never evaluated: it can only name torch's layers and give them constants."""
    try:
        return _layer(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise ScholarError(f"network.layers is not a chain of torch.nn layers: {error}") from error


def _written(module: nn.Module) -> str:
    arguments = ", ".join(map(_written, module)) if isinstance(module, nn.Sequential) else module.extra_repr()
    return f"{type(module).__name__}({arguments})"


def _layer(node: ast.expr) -> nn.Module:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in nn.modules.__all__):
        raise ValueError(f"'{ast.unparse(node)}' is no such layer")
    keywords = {str(keyword.arg): _argument(keyword.value) for keyword in node.keywords}
    return getattr(nn, node.func.id)(*map(_argument, node.args), **keywords)


def _argument(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):  # torch prints some words without quotes, as in padding=same
        return node.id
    return _layer(node) if isinstance(node, ast.Call) else ast.literal_eval(node)


def _traits(module: nn.Module) -> list[Any]:
    """All that tells two chains apart, weights aside. A layer or a weight that is shared is listed once."""
    traits: list[Any] = [(name, parameter.shape) for name, parameter in module.named_parameters()]
    for name, layer in module.named_modules():
        settings = {key: repr(value) for key, value in vars(layer).items() if key[0] != "_" and key != "training"}
        hooked = bool(layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)
        traits.append((name, type(layer), settings, hooked, list(layer._buffers)))
    return traits
