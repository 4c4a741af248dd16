"""The nearest class by Mahalanobis distance, from exact running means and covariances."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Classifier, ClosedFormSolver, DataSpec, Lesson, Renumbering, ScholarError, Syllabus, as_float

MOST_ENTRIES = 250_000_000  # in all the covariances together
SHARPNESS = 20.0  # turns FeCAM's distances into usable probabilities; predictions do not depend on it


class Discriminant(ClosedFormSolver):
    """Keeps each class's mean, and the scatter about the means: one matrix if `pooled`, or one for each class."""

    config: Any
    pooled: bool
    counts: Tensor
    means: Tensor
    scatters: Tensor
    precisions: Tensor

    def precision(self, covariance: Tensor) -> Tensor:
        raise NotImplementedError

    def check(self, classifier: Classifier, syllabus: Syllabus) -> None:
        size = classifier.spec.size
        if (1 if self.pooled else len(syllabus.outputs)) * size**2 > MOST_ENTRIES:
            raise ScholarError(f"covariances of {size:,} features are too large; use an encoder, or another --solver")

    def build(self, spec: DataSpec) -> None:
        self.register_buffer("counts", torch.zeros(0, dtype=torch.long))
        self.register_buffer("means", torch.zeros(0, spec.size))
        for name in "scatters", "precisions":
            self.register_buffer(name, torch.zeros(0, spec.size, spec.size))

    def fit(self, lesson: Lesson) -> None:
        classes = len(lesson.syllabus.outputs)
        self.counts, self.means = _extended(self.counts, classes), _extended(self.means, classes)
        self.scatters, self.precisions = (
            _extended(each, 1 if self.pooled else classes) for each in (self.scatters, self.precisions)
        )
        outputs = lesson.syllabus.output_of[lesson.syllabus.old_conditions :].tolist()
        for output, positions in zip(outputs, lesson.rows.groups(), strict=True):
            self._add(self.features(as_float(lesson.rows.x[positions])), output)
        for index in [0] if self.pooled else outputs:
            rows = self.counts.sum() if self.pooled else self.counts[index]
            self.precisions[index] = self.precision(self.scatters[index].double() / rows)

    def renumber(self, change: Renumbering) -> None:
        self.counts, self.means = self.counts[change.outputs], self.means[change.outputs]
        if not self.pooled:
            self.scatters, self.precisions = self.scatters[change.outputs], self.precisions[change.outputs]

    @property
    def stored_real_samples(self) -> int:
        """The mean of one or two rows all but is them."""
        return int(self.counts[self.counts <= 2].sum())

    def _add(self, x: Tensor, output: int) -> None:
        """The update of Chan et al. (1979), which is exact for a class that comes back."""
        earlier, mean = int(self.counts[output]), x.mean(0)
        gap, new_share = mean - self.means[output], len(x) / (earlier + len(x))
        scatter = self.scatters[0 if self.pooled else output]
        scatter.addmm_((x - mean).T, x - mean).addr_(gap, gap, alpha=earlier * new_share)
        self.means[output] += new_share * gap
        self.counts[output] += len(x)


class SLDA(Discriminant):
    """Streaming linear discriminant analysis (Hayes and Kanan 2020): one covariance for all classes."""

    class Config(Discriminant.Config):
        shrinkage: float = Field(0.1, ge=1e-4, le=1)  # the share of the covariance that a sphere replaces

    config: Config
    pooled = True

    def precision(self, covariance: Tensor) -> Tensor:
        return covariance.lerp(_sphere(covariance), self.config.shrinkage).inverse()

    def logits(self, features: Tensor, classifier: Classifier) -> Tensor:
        weights = self.means @ self.precisions[0]
        return features @ weights.T - (weights * self.means).sum(1) / 2


class FeCAM(Discriminant):
    """FeCAM (Goswami et al. 2023): a correlation matrix for each class, between rows of unit length."""

    class Config(Discriminant.Config):
        shrinkage: float = Field(1.0, ge=1e-4)  # adds this times the mean variance, and the mean covariance

    config: Config
    pooled = False

    def precision(self, covariance: Tensor) -> Tensor:
        others = 1 - torch.eye(len(covariance)).to(covariance)
        shared = (covariance * others).sum() / others.sum().clamp(min=1)
        shrunk = covariance + self.config.shrinkage * (_sphere(covariance) + shared * others)
        deviations = shrunk.diagonal().sqrt()
        return torch.linalg.pinv(shrunk / deviations.outer(deviations), hermitian=True)

    def logits(self, features: Tensor, classifier: Classifier) -> Tensor:
        gaps = (F.normalize(features) - mean for mean in F.normalize(self.means))
        distances = [(gap @ precision * gap).sum(1) for gap, precision in zip(gaps, self.precisions, strict=True)]
        return -SHARPNESS * torch.stack(distances, dim=1)


def _sphere(covariance: Tensor) -> Tensor:
    """The identity times the mean variance, or times one if classes of single rows have left none."""
    return (float(covariance.diagonal().mean()) or 1.0) * torch.eye(len(covariance)).to(covariance)


def _extended(values: Tensor, length: int) -> Tensor:
    return torch.cat([values, values.new_zeros(length - len(values), *values.shape[1:])])
