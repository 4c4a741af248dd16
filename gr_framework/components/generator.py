from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gr_framework.components.component import Component
from gr_framework.components.tones import Tones
from gr_framework.data.inputs import DataSpec
from gr_framework.errors import ScholarError

if TYPE_CHECKING:
    from gr_framework.components.lesson import Lesson

TONE_SAMPLES = 128
PIECE = 1024


class Generator(Component, ABC):
    """A model of every task's inputs so far. A condition stands for one (task, class) pair."""

    class Config(Component.Config):
        match_tones: bool = True  # for conditional generators of pixels

    config: Config
    spec: DataSpec
    tones: Tones | None

    @property
    def conditional(self) -> bool:
        """Whether `sample` heeds its conditions."""
        return True

    def build(self, spec: DataSpec) -> None:
        """Create the networks, or raise `ScholarError` for data that they cannot take."""

    @abstractmethod
    def fit(self, lesson: "Lesson") -> None:
        """Learn `lesson.rows` and keep the earlier conditions."""

    @abstractmethod
    def sample(self, conditions: Tensor) -> Tensor:
        """Draw one row per condition: (n,) -> (n, *spec.shape)."""

    def set_up(self, spec: DataSpec) -> None:
        self.spec = spec
        self.tones = Tones() if self.config.match_tones and spec.pixels and self.conditional else None
        self.build(spec)

    def learn(self, lesson: "Lesson") -> None:
        self.fit(lesson)
        self.eval()
        if self.tones:
            for positions in lesson.rows.groups():
                self.tones.add_condition(lesson.rows.x[positions])
            conditions = torch.arange(len(self.tones.real), device=lesson.device)
            samples = self.draw(conditions.repeat_interleave(TONE_SAMPLES), raw=True)
            self.tones.calibrate(samples.unflatten(0, (-1, TONE_SAMPLES)))

    @torch.no_grad()
    def draw(self, conditions: Tensor, raw: bool = False) -> Tensor:
        """`sample`, in pieces that fit in memory. Unless `raw`, pixels are finished for use."""
        if len(conditions) > PIECE:
            x = torch.empty(len(conditions), *self.spec.shape, device=conditions.device)
            for target, part in zip(x.split(PIECE), conditions.split(PIECE), strict=True):
                target.copy_(self.draw(part, raw))
            return x
        x, expected = self.sample(conditions).float(), (len(conditions), *self.spec.shape)
        if x.shape != expected:
            raise ScholarError(f"{type(self).__name__}.sample gave shape {tuple(x.shape)}, not {expected}")
        if raw or not self.spec.pixels:
            return x
        return self.tones(x, conditions) if self.tones else x.clamp_(0, 1)
