import torch
from torch import Tensor
from torch.nn import functional as F

from gr_framework import DataSpec, Encoder, Inputs, Monitor, Scholar, ScholarError
from solvers.quick_resnet import QuickResNet


class Trained(Encoder):
    """A quick-resnet that learns the first task's classes, and is then frozen. Suits a large first task."""

    class Config(QuickResNet.Config, Encoder.Config):
        pass

    config: Config

    def build(self, spec: DataSpec) -> DataSpec:
        if not spec.pixels:
            raise ScholarError("the trained encoder needs images with values in 0..1 or 0..255; use --encoder none")
        network = QuickResNet(**dict(self.config))
        network.build(spec)
        self.body = network.body
        return DataSpec((sum(self.config.channels),), pixels=False)

    def learn(self, x: Inputs, classes: Tensor, seed: int, monitor: Monitor) -> None:
        network, device = QuickResNet(**dict(self.config)), next(self.parameters()).device
        scholar = Scholar(None, network, seed=seed, device=str(device))
        scholar.learn(x, classes, monitor)
        self.body.load_state_dict(scholar.solver.get_submodule("body").state_dict())

    def forward(self, x: Tensor) -> Tensor:
        views = (x, x.flip(3)) if self.config.flip else (x,)
        features = torch.stack([self._pooled(view) for view in views]).mean(0)
        return F.layer_norm(features, features.shape[1:])

    def _pooled(self, x: Tensor) -> Tensor:
        """The mean of every stage: the early ones are less tied to the first task's classes."""
        whitening, *stages = self.body
        x, means = whitening(x), []
        for stage in stages:
            x = stage(x)
            means.append(x.mean((2, 3)))
        return torch.cat(means, dim=1)
