from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from gr_framework.components.component import Component
from gr_framework.data.inputs import DataSpec
from gr_framework.options import BelowOne, Training
from gr_framework.training.augment import Augmentation
from gr_framework.training.layers import GrowingLinear

Gate = Callable[[int, Tensor], Tensor]


def ungated(site: int, activations: Tensor) -> Tensor:
    return activations


class Site(NamedTuple):
    """Units that an add-on may gate, and the layers that compute them from the previous site.

    Layers that flatten a feature map must put its channels last.
    """

    width: int
    layers: nn.Module


class Solver(Component, ABC):
    """A backbone under a linear head that grows with the classes."""

    class Config(Training, Augmentation, Component.Config):
        label_smoothing: BelowOne = 0.0

    config: Config
    head: GrowingLinear
    widths: ClassVar[tuple[str, ...]] = ()  # the options that `scholar distill` may scale down

    @abstractmethod
    def build(self, spec: DataSpec) -> int:
        """Create the backbone and return its number of features."""

    @abstractmethod
    def features(self, x: Tensor, gate: Gate = ungated) -> Tensor:
        """(n, *spec.shape) -> (n, features), with `gate` applied at each of `sites`."""

    def sites(self) -> list[Site]:
        """The backbone as a chain of gated sites, if it is one."""
        return []

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
