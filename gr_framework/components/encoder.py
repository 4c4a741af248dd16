import copy
from typing import ClassVar, Self

import torch
from torch import Tensor

from gr_framework.components.component import Component
from gr_framework.data.inputs import DataSpec, Inputs
from gr_framework.training.monitor import Monitor


class Encoder(Component):
    """A frozen transform of the inputs. The generator and the solver see only its output."""

    invertible: ClassVar[bool] = False  # whether `decode` gives inputs back
    resizes: bool = False  # whether `forward` takes images of any size
    public: bool = False  # whether its weights owe nothing to the user's rows

    def image_shape(self, typical: tuple[int, ...]) -> tuple[int, ...] | None:
        """If it `resizes`: the shape to work at, given the typical shape of the first task's rows."""
        return None

    def build(self, spec: DataSpec) -> DataSpec:
        """Create the network, without any download, and describe its output."""
        raise NotImplementedError

    def fit(self, x: Inputs) -> None:
        """Get the weights, once, from the first task's inputs or from a model hub."""

    def learn(self, x: Inputs, classes: Tensor, seed: int, monitor: Monitor) -> None:
        """Override this in place of `fit` to train on the first task's labels."""
        with torch.no_grad():
            self.fit(x)

    def condense(self, features: Tensor) -> Tensor:
        """Fewer features for a private scholar, which must add noise to each. Rows must not affect each other."""
        return features

    def decode(self, x: Tensor) -> Tensor:
        return x

    def for_export(self) -> Self:
        """A copy that does the same in plain float32 operations, for ONNX."""
        plain = copy.deepcopy(self)
        plain.config = self.config.model_copy(update={"mixed_precision": False})
        return plain
