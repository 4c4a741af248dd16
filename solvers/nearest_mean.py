from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Classifier, ClosedFormSolver, DataSpec, Lesson, Renumbering

SHARPNESS = 20.0  # turns cosines into usable probabilities; predictions do not depend on it


class NearestMean(ClosedFormSolver):
    """The class whose mean is nearest, after centring and normalising. Needs no replay, and forgets nothing."""

    sums: Tensor  # (outputs, features)
    counts: Tensor

    def build(self, spec: DataSpec) -> None:
        self.register_buffer("sums", torch.zeros(0, spec.size, dtype=torch.float64))
        self.register_buffer("counts", torch.zeros(0, dtype=torch.long))

    def fit(self, lesson: Lesson) -> None:
        rows, classes = lesson.rows.as_floats(), len(lesson.syllabus.outputs)
        outputs, added = lesson.syllabus.output_of[rows.conditions], classes - len(self.sums)
        self.sums = F.pad(self.sums, (0, 0, 0, added)).index_add(0, outputs, self.features(rows.x).double())
        self.counts = F.pad(self.counts, (0, added)) + outputs.bincount(minlength=classes)

    def logits(self, features: Tensor, classifier: Classifier) -> Tensor:
        centre = self.sums.sum(0) / self.counts.sum()
        directions = F.normalize(self.sums / self.counts[:, None] - centre, dim=1).float()
        return SHARPNESS * F.normalize(features - centre.float(), dim=1) @ directions.T

    def renumber(self, change: Renumbering) -> None:
        staying, classes = change.destinations >= 0, len(change.outputs)
        self.sums, self.counts = (
            torch.zeros_like(values[:classes]).index_add(0, change.destinations[staying], values[staying])
            for values in (self.sums, self.counts)
        )

    def absorb(self, other: Self) -> None:
        self.sums, self.counts = torch.cat([self.sums, other.sums]), torch.cat([self.counts, other.counts])

    def rescale(self, factor: Tensor, offset: Tensor) -> None:
        self.sums = self.sums * factor + self.counts[:, None] * offset.double()

    @property
    def stored_real_samples(self) -> int:
        """The mean of one or two rows all but is them."""
        return int(self.counts[self.counts <= 2].sum())
