import torch
from torch import Tensor, nn
from torch.func import functional_call


class Experts(nn.Module):
    """For each condition, its own frozen weights for one design of network."""

    weights: Tensor  # (conditions, parameters); there is none before the first is added

    def __init__(self, design: nn.Module) -> None:
        super().__init__()
        self._design = [design]  # in a list, so that its own weights are neither trained nor saved

    def __len__(self) -> int:
        return len(getattr(self, "weights", ()))

    def add(self, network: nn.Module) -> None:
        added = torch.cat([parameter.detach().flatten() for parameter in network.parameters()])[None]
        self.register_buffer("weights", torch.cat([self.weights, added]) if len(self) else added)

    def keep(self, conditions: Tensor) -> None:
        self.weights = self.weights[conditions]

    def forward(self, x: Tensor, condition: int) -> Tensor:
        (design,) = self._design
        shapes = {name: parameter.shape for name, parameter in design.named_parameters()}
        pieces = self.weights[condition].split([shape.numel() for shape in shapes.values()])
        weights = {name: piece.view(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
        return functional_call(design, weights, (x, None))
