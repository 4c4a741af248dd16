from abc import ABC, abstractmethod
from typing import ClassVar

import torch

from gr_framework.components.classifier import Classifier
from gr_framework.components.lesson import Lesson
from gr_framework.components.sampler import Sampler
from gr_framework.components.tones import Tones
from gr_framework.data.inputs import DataSpec
from gr_framework.data.syllabus import Renumbering
from gr_framework.errors import ScholarError

TONE_SAMPLES = 128


class Generator(Sampler, ABC):
    """A model of every task's inputs so far: write `fit` and `sample`."""

    private_form: ClassVar[str | None] = None  # one that `takes_release`, to take its place under a guarantee

    @property
    def merges(self) -> bool:
        return False

    def build(self, spec: DataSpec) -> None:
        """Create the networks, or raise `ScholarError` for data that they cannot take."""

    @abstractmethod
    def fit(self, lesson: Lesson) -> None:
        """Learn `lesson.rows` and keep the earlier conditions."""

    def follow(self, classifier: Classifier) -> None:
        """For one that `follows_solver`: called once the networks are built, and after the solver has learned."""

    def likely_centre(self) -> torch.Tensor | None:
        """If it `takes_release`: where the next task's rows may lie, flattened. A good guess saves noise."""
        return None

    def renumber(self, change: Renumbering) -> None:
        raise ScholarError(f"{type(self).__name__} cannot drop a class, because it has no `renumber`")

    def set_up(self, spec: DataSpec) -> None:
        self.spec = spec
        self.tones = Tones() if self.config.match_tones and spec.pixels and self.conditional else None
        self.build(spec)

    def learn(self, lesson: Lesson) -> None:
        self.fit(lesson)
        self.eval()
        if self.tones:
            for positions in lesson.rows.groups():
                self.tones.add_condition(lesson.rows.x[positions])
            self.calibrate_tones()

    def calibrate_tones(self) -> None:
        assert self.tones is not None
        conditions = torch.arange(len(self.tones.real), device=self.tones.real.device)
        samples = self.draw(conditions.repeat_interleave(TONE_SAMPLES), raw=True)
        self.tones.calibrate(samples.unflatten(0, (-1, TONE_SAMPLES)))
