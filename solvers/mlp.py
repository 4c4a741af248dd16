from itertools import pairwise

from pydantic import PositiveInt
from torch import Tensor, nn

from gr_framework import BelowOne, DataSpec, Gate, Listed, Site, Solver, ungated


class MLP(Solver):
    """Fully connected ReLU layers. With none, it is a linear classifier."""

    class Config(Solver.Config):
        hidden: Listed[PositiveInt] = (400, 400)
        dropout: BelowOne = 0.0

    config: Config
    adjustable = (*Solver.adjustable, "dropout")
    widths = ("hidden",)

    def build(self, spec: DataSpec) -> int:
        sizes = [spec.size, *self.config.hidden]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        return sizes[-1]

    def features(self, x: Tensor, gate: Gate = ungated) -> Tensor:
        x = x.flatten(1)
        for site, layer in enumerate(self.layers):
            x = gate(site, nn.functional.dropout(layer(x).relu_(), self.config.dropout, self.training))
        return x

    def sites(self) -> list[Site]:
        return [Site(*pair) for pair in zip(self.config.hidden, self.layers, strict=True)]
