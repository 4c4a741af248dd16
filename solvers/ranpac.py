"""Ridge regression on random projections (McDonnell et al. 2023)."""

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from gr_framework import (
    Classifier,
    ClosedFormSolver,
    DataSpec,
    Fraction,
    Lesson,
    Renumbering,
    Rows,
    ScholarError,
    as_float,
)

RIDGES = (0.01, 0.1, 1.0, 10.0)  # as multiples of a projected row's mean squared length
FEWEST_HELD_OUT, MOST_HELD_OUT = 10, 2000
PIECE = 1024
SHARPNESS = 10.0  # turns regressed labels into usable probabilities; predictions do not depend on it


def localised(projection: Tensor, shape: tuple[int, ...], window: float) -> Tensor:
    """Each column sees one random window of an image, and answers more to its contrast than to its brightness."""
    spans = []
    for side in shape[1:]:
        length = min(side, max(3, round(window * side)))
        offsets = torch.arange(side)[:, None] - torch.randint(side - length + 1, projection.shape[1:])
        spans.append((offsets >= 0) & (offsets < length))
    seen = (spans[0][:, None] & spans[1]).expand(*shape, -1).flatten(0, 2)
    means = (projection * seen).sum(0) / seen.sum(0)
    return (projection - 0.9 * means) * seen


class RanPAC(ClosedFormSolver):
    """Ridge regression on fixed random ReLU features. Needs no replay, and forgets nothing."""

    class Config(ClosedFormSolver.Config):
        features: int = Field(5000, ge=1, le=20_000)
        ridge: PositiveFloat | None = None  # None chooses it on held-out rows of each task
        window: Fraction = 0.4  # the share of an image's side that one feature sees; 1 is the paper's projection

    config: Config
    adjustable = ("ridge",)
    projection: Tensor
    gram: Tensor  # only its lower triangle is filled in
    sums: Tensor  # (features, outputs)
    counts: Tensor
    ridge: Tensor
    weights: Tensor

    def build(self, spec: DataSpec) -> None:
        width = self.config.features
        projection = torch.randn(spec.size, width) / spec.size**0.5
        if len(spec.shape) == 3 and self.config.window < 1:
            projection = localised(projection, spec.shape, self.config.window)
        self.register_buffer("projection", projection)
        self.register_buffer("gram", torch.zeros(width, width))
        self.register_buffer("sums", torch.zeros(width, 0))
        self.register_buffer("counts", torch.zeros(0, dtype=torch.long))
        self.register_buffer("ridge", torch.tensor(0.1))
        self.register_buffer("weights", torch.zeros(width, 0))

    def features(self, x: Tensor) -> Tensor:
        return (x.flatten(1) @ self.projection).relu_()

    def fit(self, lesson: Lesson) -> None:
        rows, added = lesson.rows, len(lesson.syllabus.outputs) - len(self.counts)
        self.sums, self.counts = F.pad(self.sums, (0, added)), F.pad(self.counts, (0, added))
        held_out = torch.randperm(len(rows), device=lesson.device)[: min(len(rows) // 5, MOST_HELD_OUT)]
        self._add(lesson, rows.without(held_out))
        if self.config.ridge:
            self.ridge.fill_(self.config.ridge)
        elif len(held_out) >= FEWEST_HELD_OUT:
            features, labels = self._pairs(lesson, rows[held_out])
            errors = torch.stack([F.mse_loss(features @ self._solve(ridge), labels) for ridge in RIDGES])
            self.ridge.fill_(RIDGES[int(errors.nan_to_num(torch.inf).argmin())])
        self._add(lesson, rows[held_out])
        self.weights = self._solve(float(self.ridge)).contiguous()  # laid out as after loading, to round alike
        if not self.weights.isfinite().all():
            raise ScholarError(f"ranpac cannot be solved with a ridge of {self.ridge:g}; set a higher --ranpac.ridge")

    def logits(self, features: Tensor, classifier: Classifier) -> Tensor:
        return SHARPNESS * features @ self.weights

    def renumber(self, change: Renumbering) -> None:
        self.sums, self.weights = self.sums[:, change.outputs], self.weights[:, change.outputs]
        self.counts = self.counts[change.outputs]

    @property
    def stored_real_samples(self) -> int:
        """The sum of one or two rows' features all but is them."""
        return int(self.counts[self.counts <= 2].sum())

    def _pairs(self, lesson: Lesson, rows: Rows) -> tuple[Tensor, Tensor]:
        labels = F.one_hot(lesson.syllabus.output_of[rows.conditions], len(self.counts))
        return self.features(as_float(rows.x)), labels.float()

    def _add(self, lesson: Lesson, rows: Rows) -> None:
        for positions in torch.arange(len(rows), device=lesson.device).split(PIECE):
            features, labels = self._pairs(lesson, rows[positions])
            self.sums.addmm_(features.T, labels)
            self.counts += labels.sum(0).long()
            for start in range(0, len(self.gram), PIECE // 2):
                end = start + PIECE // 2
                self.gram[start:end, :end].addmm_(features[:, start:end].T, features[:, :end])

    def _solve(self, ridge: float) -> Tensor:
        """The weights, or NaN if rounding outweighs this ridge."""
        system = self.gram.clone()
        system.diagonal().add_(ridge * self.gram.trace().clamp(min=1e-12) / self.counts.sum())
        factor, failed = torch.linalg.cholesky_ex(system)
        return torch.cholesky_solve(self.sums, factor).where(failed == 0, torch.nan)
