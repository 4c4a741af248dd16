import torch
from torch import Tensor
from torch.nn import functional as F

from gr_framework import DataSpec, Encoder, Scholar
from gr_framework.data.inputs import Inputs
from gr_framework.learning.monitor import Monitor
from solvers.quick_resnet import QuickResNet


class Trained(Encoder):
    """A quick-resnet that learns the first task's classes, and is then frozen. Suits a large first task."""

    class Config(QuickResNet.Config, Encoder.Config):
        pass

    config: Config

    def build(self, spec: DataSpec) -> DataSpec:
        network = QuickResNet(**dict(self.config))
        size = network.build(spec)
        self.body = network.body
        return DataSpec((size,), pixels=False)

    def learn(self, x: Inputs, classes: Tensor, seed: int, monitor: Monitor) -> None:
        network, device = QuickResNet(**dict(self.config)), next(self.parameters()).device
        scholar = Scholar(None, network, seed=seed, device=str(device))
        scholar.learn(x, classes, monitor)
        self.body = scholar.solver.get_submodule("body")

    def forward(self, x: Tensor) -> Tensor:
        views = (x, x.flip(3)) if self.config.flip else (x,)
        features = torch.stack([self.body(view).mean((2, 3)) for view in views]).mean(0)
        return F.layer_norm(features, features.shape[1:])
