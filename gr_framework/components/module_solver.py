"""The base of solvers whose backbone is one module that was written elsewhere."""

import copy

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from gr_framework.components.solver import Solver
from gr_framework.data.inputs import DataSpec
from gr_framework.errors import ScholarError
from gr_framework.training.loop import ParameterGroups

# The highest learning rate that a backbone gets unasked, by optimiser and by whether it is pretrained.
SAFE_RATES = {("adam", False): 1e-3, ("adam", True): 1e-4, ("sgd", False): 0.1, ("sgd", True): 3e-3}


class ModuleSolver(Solver):
    """A module that maps a batch to features, under the head. `build` sets `body` and returns `count_features`."""

    class Config(Solver.Config):
        backbone_lr: PositiveFloat | None = None  # by default `lr`, as far as that is safe

    config: Config
    body: nn.Module
    adjustable = (*Solver.adjustable, "backbone_lr")
    needs_images = True
    large_images = True

    @property
    def pretrained(self) -> bool:
        """Whether the body had learned something before the first task."""
        return False

    def features(self, x: Tensor) -> Tensor:
        return self.body(x.clone()).flatten(1)  # a module may write into its input

    def parameter_groups(self) -> ParameterGroups:
        config = self.config
        rate = config.backbone_lr or min(config.lr, SAFE_RATES[config.optimiser, self.pretrained])
        return [(list(self.body.parameters()), rate / config.lr)]

    @torch.no_grad()
    def count_features(self, spec: DataSpec) -> int:
        """Try the body in both modes, and raise `ScholarError` unless it gives one row of features for each row."""
        self.eval()
        in_eval = _features_of(self.body, torch.rand(2, *spec.shape), "")  # this also sizes lazy layers
        trial = copy.deepcopy(self.body)  # so that no statistics move
        trial.train()
        in_training = _features_of(trial, torch.rand(3, *spec.shape), "in training mode, ")
        if in_eval != in_training:
            raise ScholarError(
                f"the module gives {in_eval} features in eval mode and {in_training} in training; make them equal"
            )
        return in_eval


def _features_of(module: nn.Module, x: Tensor, mode: str) -> int:
    subject, batch = f"{mode}the module {type(module).__name__}", f"a float32 batch of shape {tuple(x.shape)}"
    try:
        output = module(x)
    except Exception as error:  # the user's code can fail in any way
        reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise ScholarError(f"{subject} cannot take {batch} ({reason}); fit its first layer to that shape") from error
    if not isinstance(output, Tensor):
        found = "nothing" if output is None else f"a {type(output).__name__}"
        raise ScholarError(f"{subject} returns {found}; make its forward return one tensor, of (rows, features)")
    if output.ndim < 2 or len(output) != len(x) or not output.numel():
        raise ScholarError(f"{subject} gives shape {tuple(output.shape)} for {batch}; it must give (rows, features)")
    if output.dtype != torch.float32:
        raise ScholarError(f"{subject} gives {output.dtype}; make its forward return features in float32")
    return output[0].numel()
