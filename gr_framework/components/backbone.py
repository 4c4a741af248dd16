"""The half of a solver that predicts. `Solver` adds how it learns."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from gr_framework.components.component import Component
from gr_framework.data.inputs import DataSpec
from gr_framework.data.syllabus import Renumbering
from gr_framework.options import BelowOne, Training
from gr_framework.training.augment import Augmentation
from gr_framework.training.layers import GrowingLinear
from gr_framework.training.loop import ParameterGroups

Gate = Callable[[int, Tensor], Tensor]


def ungated(site: int, activations: Tensor) -> Tensor:
    return activations


class Site(NamedTuple):
    """Units that an add-on may gate, and the layers that compute them from the previous site.

    Layers that flatten a feature map must put its channels last.
    """

    width: int
    layers: nn.Module


class Backbone(Component):
    class Config(Training, Augmentation, Component.Config):
        label_smoothing: BelowOne = 0.0

    config: Config
    head: GrowingLinear
    adjustable: ClassVar[tuple[str, ...]] = tuple(Config.model_fields)
    widths: ClassVar[tuple[str, ...]] = ()  # the options that `scholar distill` may scale down
    needs_images: ClassVar[bool] = False  # so that no preset puts an encoder in front of it
    large_images: ClassVar[bool] = False  # so that photographs are not shrunk to thumbnails for it
    merges = True  # its state belongs to outputs, which merging leaves alone

    @property
    def views(self) -> int:
        """How many views of a row lie side by side in its features, each divided by that number."""
        return 1

    def build(self, spec: DataSpec) -> int | None:
        """Create the network and return its number of features."""
        raise NotImplementedError

    def features(self, x: Tensor) -> Tensor:
        """(n, *spec.shape) -> (n, features). A solver with `sites` also takes a `Gate` to apply at each."""
        raise NotImplementedError

    def logits(self, features: Tensor, classifier: Any) -> Tensor:
        """(n, features) -> (n, outputs)."""
        return self.head(features, None if self.training else classifier.syllabus.heads)

    def sites(self) -> list[Site]:
        """The network as a chain of gated sites, if it is one."""
        return []

    def parameter_groups(self) -> ParameterGroups:
        """Parameters that learn at another rate, each group with its multiple of `lr`."""
        return []

    def renumber(self, change: Renumbering) -> None:
        self.head.keep(change.outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
