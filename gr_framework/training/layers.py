"""Layers that gain rows as classes arrive, and keep the rows that they have."""

import torch
from torch import Tensor, nn


def extended(parameter: Tensor, size: int, scale: float) -> nn.Parameter:
    """`parameter` with normal rows of standard deviation `scale` added, up to `size` rows."""
    fresh = scale * torch.randn(size - len(parameter), *parameter.shape[1:])
    return nn.Parameter(torch.cat([parameter.detach(), fresh.to(parameter.device)]))


class GrowingLinear(nn.Module):
    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(0, in_features))
        self.bias = nn.Parameter(torch.empty(0))

    def grow(self, size: int) -> None:
        self.weight = extended(self.weight, size, (3 * self.weight.shape[1]) ** -0.5)
        self.bias = extended(self.bias, size, 0.0)

    def keep(self, outputs: Tensor) -> None:
        self.weight, self.bias = (nn.Parameter(values.detach()[outputs]) for values in (self.weight, self.bias))

    def forward(self, x: Tensor, heads: list[int] | None = None) -> Tensor:
        """With `heads`, each is a product of its own, whose rounding later heads cannot change."""
        if heads is None or len(heads) < 2:
            return nn.functional.linear(x, self.weight, self.bias)
        parts = zip(self.weight.split(heads), self.bias.split(heads), strict=True)
        return torch.cat([nn.functional.linear(x, weight, bias) for weight, bias in parts], dim=1)


class GrowingEmbedding(nn.Module):
    """One vector per condition. A `NeuralGenerator` grows every one that it contains."""

    def __init__(self, width: int, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale
        self.weight = nn.Parameter(torch.empty(0, width))

    def grow(self, size: int) -> None:
        self.weight = extended(self.weight, size, self.scale)

    def keep(self, conditions: Tensor) -> None:
        self.weight = nn.Parameter(self.weight.detach()[conditions])

    def forward(self, conditions: Tensor) -> Tensor:
        return self.weight.index_select(0, conditions)
