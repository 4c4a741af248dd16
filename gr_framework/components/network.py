"""The user's own module as a solver."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gr_framework import registry
from gr_framework.components.blueprint import blueprint_of, from_blueprint
from gr_framework.components.component import Component
from gr_framework.components.lesson import Lesson
from gr_framework.components.module_solver import ModuleSolver
from gr_framework.data.inputs import DataSpec
from gr_framework.errors import ScholarError
from gr_framework.randomness import seeded

Described = tuple[registry.Kind, str, dict[str, Any]]  # a part's kind, name and options

SAME_MODULE = "pass one that is built like the module that was trained"


class Network(ModuleSolver):
    """Your own nn.Module, which maps a batch to features. Give it in Python."""

    class Config(ModuleSolver.Config):
        layers: str | None = None  # filled in for a chain of torch's own layers, which then loads unaided

    config: Config
    frozen: Tensor  # for each of the body's parameters
    was_trained: Tensor
    witness: Tensor  # the features of fixed noise, which tell whether a loaded module computes the same

    def __init__(self, module: nn.Module | None = None, **options: Any) -> None:
        body = None if module is None else _own_copy(module)
        super().__init__(**options if body is None else {"layers": blueprint_of(body)} | options)
        if body is not None:
            self.body = body
        elif self.config.layers is None:
            raise ScholarError(
                "this solver is your own module, whose code no file holds; in Python, pass a fresh one: "
                "Scholar.load(folder, solver=module). Commands need it as a plug-in: see docs/networks.md"
            )

    def __repr__(self) -> str:
        options = self.config.model_dump(exclude_defaults=True, exclude={"layers"})
        module = type(self.body).__name__ if hasattr(self, "body") else self.config.layers
        return f"Network({', '.join([str(module), *(f'{name}={value!r}' for name, value in options.items())])})"

    @property
    def pretrained(self) -> bool:
        return bool(self.was_trained)

    def build(self, spec: DataSpec) -> int:
        if not hasattr(self, "body"):
            self.body = from_blueprint(str(self.config.layers))
        self.body.cpu()
        features = self.count_features(spec)
        self._row_shape = spec.shape
        self._shapes = {name: parameter.shape for name, parameter in self.body.named_parameters(prefix="body")}
        self.register_buffer("frozen", torch.tensor([not p.requires_grad for p in self.body.parameters()]).bool())
        self.register_buffer("was_trained", torch.tensor(looks_trained(self.body)))
        self.register_buffer("witness", torch.empty(0))
        return features

    def fit(self, lesson: Lesson) -> None:
        self.witness = self.witness.new_empty(0)  # it is of the old weights
        super().fit(lesson)
        self.frozen = self.frozen.new_tensor([not parameter.requires_grad for parameter in self.body.parameters()])
        self.witness = self._features_of_noise()

    def load_state_dict(self, state_dict: Mapping[str, Any], *arguments: Any, **keywords: Any) -> Any:
        """Also refuse a module that differs from the trained one, and freeze what was frozen."""
        for name, shape in self._shapes.items():
            if name not in state_dict or state_dict[name].shape != shape:
                name = name.removeprefix("body.")
                raise ScholarError(f"the checkpoint has no '{name}' of shape {tuple(shape)}; {SAME_MODULE}")
        result = super().load_state_dict(state_dict, *arguments, **keywords)
        if len(self.frozen) != len(self._shapes):
            raise ScholarError(f"this module lacks parameters of the saved one, or ties others; {SAME_MODULE}")
        for parameter, frozen in zip(self.body.parameters(), self.frozen.tolist(), strict=True):
            parameter.requires_grad_(parameter.requires_grad and not frozen)
        if self.witness.numel() and not _close(self._features_of_noise(), self.witness):
            raise ScholarError(f"with the saved weights, this module computes other features; {SAME_MODULE}")
        return result

    @torch.no_grad()
    def _features_of_noise(self) -> Tensor:
        with seeded("witness"):
            return self.features(torch.rand(2, *self._row_shape).to(self.witness.device))


def as_solver(given: Any) -> Any:
    """A plain module, wrapped. Anything else is left as it is."""
    return Network(given) if isinstance(given, nn.Module) and not isinstance(given, Component) else given


def with_module(parts: list[Described], given: nn.Module) -> list[Described]:
    """A checkpoint's parts, with this module for their solver. The saved options hold."""
    saved = next(name for kind, name, _ in parts if kind == "solver")
    if not issubclass(registry.find("solver", saved), Network):
        raise ScholarError(f"this scholar's solver is {saved}, which needs no module; leave out solver=")
    module = {"module": given.body if isinstance(given, Network) else given}
    return [(kind, name, options | module if kind == "solver" else options) for kind, name, options in parts]


def looks_trained(module: nn.Module) -> bool:
    """A fresh layer's scales are all alike, and its biases are alike or within 1 / sqrt(its inputs)."""
    for layer in module.modules():
        own = dict(layer.named_parameters(recurse=False))
        weight, bias = own.get("weight"), own.get("bias")
        if weight is None or not weight.ndim:
            continue
        if weight.ndim == 1 and weight.min() < weight.max():
            return True
        if bias is not None and bias.min() < bias.max() and bias.abs().max() > 1.001 * weight[0].numel() ** -0.5:
            return True
    return False


def _own_copy(module: nn.Module) -> nn.Module:
    if not isinstance(module, nn.Module) or isinstance(module, Component):
        raise ScholarError(f"Network wraps an instance of a plain torch.nn.Module, not a {type(module).__name__}")
    subject = f"the module {type(module).__name__}"
    for name, value in module.state_dict(keep_vars=True).items():
        if not isinstance(value, Tensor):
            raise ScholarError(f"{subject} keeps '{name}', which is no tensor and cannot be saved; make it a buffer")
        if isinstance(value, nn.UninitializedBuffer) or value.is_meta:  # a lazy parameter can be copied as it is
            raise ScholarError(f"{subject} has no values for '{name}'; build it on the CPU, and run it on one batch")
    for name, parameter in module.named_parameters():
        if parameter.is_floating_point() and parameter.dtype != torch.float32:
            raise ScholarError(f"{subject} has '{name}' in {parameter.dtype}, and rows are float32; call its .float()")
    try:
        return copy.deepcopy(module)
    except (RuntimeError, TypeError) as error:
        reason = str(error).partition(".  ")[0]
        raise ScholarError(f"{subject} cannot be copied ({reason}); drop that attribute from it") from error


def _close(found: Tensor, expected: Tensor) -> bool:
    """Up to another device's rounding."""
    return found.shape == expected.shape and not (found - expected).norm() > 0.01 * expected.norm()
