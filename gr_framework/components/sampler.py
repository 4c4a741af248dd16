"""The half of a generator that samples. `Generator` adds how it learns."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from gr_framework.components.component import Component
from gr_framework.components.tones import Tones
from gr_framework.data.inputs import DataSpec
from gr_framework.devices import mixed_precision
from gr_framework.errors import ScholarError

PIECE = 1024

Slope = Callable[[Tensor, Tensor], Tensor]  # (clean rows, conditions) -> how to move each


class Sampler(Component):
    class Config(Component.Config):
        match_tones: bool = True  # for conditional generators of pixels

    config: Config
    spec: DataSpec
    tones: Tones | None
    takes_release: ClassVar[bool] = False  # whether it can learn from `lesson.release`, with no rows
    follows_solver: ClassVar[bool] = False  # so it knows a class only once the solver has learned it

    @property
    def conditional(self) -> bool:
        """Whether `sample` heeds its conditions."""
        return True

    @property
    def has_likelihood(self) -> bool:
        return self.conditional and type(self).log_likelihood is not Sampler.log_likelihood

    def sample(self, conditions: Tensor) -> Tensor:
        """Draw one row per condition: (n,) -> (n, *spec.shape)."""
        raise NotImplementedError

    def steer(self, conditions: Tensor, slope: Slope) -> Tensor:
        """Optional. `sample`, with each of its steps moved along `slope`."""
        raise NotImplementedError

    @property
    def steers(self) -> bool:
        return type(self).steer is not Sampler.steer

    def log_likelihood(self, x: Tensor) -> Tensor:
        """Optional. log p(x | condition), up to a constant for each row: (n, *spec.shape) -> (n, conditions)."""
        raise NotImplementedError

    @torch.no_grad()
    def draw(self, conditions: Tensor, raw: bool = False, slope: Slope | None = None) -> Tensor:
        """`sample`, in pieces that fit in memory. Unless `raw`, pixels are finished for use."""
        piece = self.spec.piece(PIECE)
        if len(conditions) > piece:
            x = torch.empty(len(conditions), *self.spec.shape, device=conditions.device)
            for target, part in zip(x.split(piece), conditions.split(piece), strict=True):
                target.copy_(self.draw(part, raw, slope))
            return x
        with mixed_precision(conditions.device, getattr(self.config, "mixed_precision", False)):
            x = (self.steer(conditions, slope) if slope else self.sample(conditions)).float()
        expected = (len(conditions), *self.spec.shape)
        if x.shape != expected:
            raise ScholarError(f"{type(self).__name__}.sample gave shape {tuple(x.shape)}, not {expected}")
        if raw or not self.spec.pixels:
            return x
        return self.tones(x, conditions) if self.tones else x.clamp_(0, 1)
