"""Samples from the solver itself (DeepInversion, Yin et al. 2020; Always Be Dreaming, Smith et al. 2021)."""

import math
from functools import cached_property
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from gr_framework import (
    BelowOne,
    Classifier,
    DataSpec,
    Generator,
    Lesson,
    Objective,
    Renumbering,
    ScholarError,
    Training,
    minimise,
    seeded,
)

LATENT = 64
JITTER = 1 / 16  # of the side; an image that convinces the solver at only one offset is adversarial noise
SURE = 0.2  # a cross-entropy below which samples would only become easier than real rows
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)


def mismatch(layer: nn.Module, x: Tensor) -> Tensor:
    """KL(N(running statistics) || N(those of x)) at a BatchNorm layer, as a mean over its channels."""
    norm: Any = layer
    x, axes = x.float(), [0, *range(2, x.ndim)]
    mean = x.mean(axes)
    variance = (x.square().mean(axes) - mean.square()).clamp(min=0) + norm.eps
    expected = norm.running_var + norm.eps
    return ((variance / expected).log() + (expected + (mean - norm.running_mean).square()) / variance - 1).mean() / 2


def roughness(x: Tensor) -> Tensor:
    """The mean squared step from a pixel to its neighbours."""
    return (x.diff(dim=2).square().sum() + x.diff(dim=3).square().sum()) / x.numel()


def sameness(x: Tensor) -> Tensor:
    """The mean correlation within each pair of rows, where it is positive."""
    centred = (x - x.mean(0)).flatten(1)
    return F.cosine_similarity(centred[:-1:2], centred[1::2]).relu().mean()


class Dreamer(nn.Module):
    """Noise and a condition -> an image. It doubles a coarse grid three times."""

    def __init__(self, shape: tuple[int, ...], conditions: int, channels: int) -> None:
        super().__init__()
        self.shape, self.grid, wide = shape, [math.ceil(side / 8) for side in shape[1:]], 2 * channels
        self.shifts, self.first = nn.Embedding(conditions, LATENT), nn.Linear(LATENT, wide * math.prod(self.grid))
        self.layers = nn.Sequential(nn.BatchNorm2d(wide))
        for outputs in wide, channels:
            self.layers.extend([nn.ConvTranspose2d(wide, outputs, 4, 2, 1), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2)])
        self.layers.extend([nn.Conv2d(channels, 4 * shape[0], 3, padding=1), nn.PixelShuffle(2)])
        self.to(memory_format=torch.channels_last)

    def forward(self, conditions: Tensor) -> Tensor:
        shifts = self.shifts(conditions)
        coarse = self.first(torch.randn_like(shifts) + shifts).view(len(shifts), *self.grid, -1).movedim(3, 1)
        return self.layers(coarse)[..., : self.shape[1], : self.shape[2]].float().sigmoid()


class Inversion(Generator):
    """Draws images out of the frozen solver, through a throwaway network. It stores nothing."""

    class Config(Training, Generator.Config):
        channels: PositiveInt = 32
        statistics: NonNegativeFloat = 20.0  # the weight of matching the solver's BatchNorm statistics
        diversity: NonNegativeFloat = 1.0
        smoothness: NonNegativeFloat = 1.0
        steps: PositiveInt = 300
        epochs: None = None  # it reads no rows
        batch_size: int = Field(64, ge=2)
        lr: PositiveFloat = 5e-3
        momentum: BelowOne = 0.5
        match_tones: Literal[False] = False  # that would keep histograms of real rows

    config: Config
    adjustable = None
    merges = True
    follows_solver = True

    def build(self, spec: DataSpec) -> None:
        if not spec.pixels or len(spec.shape) != 3:
            raise ScholarError("inversion draws images, not vectors or features; use --generator mixture")

    def follow(self, classifier: Classifier) -> None:
        self.classifier = classifier
        vars(self).pop("dreamer", None)

    def fit(self, lesson: Lesson) -> None:
        """The solver is all that there is to learn."""

    def renumber(self, change: Renumbering) -> None:
        self.follow(self.classifier)

    def sample(self, conditions: Tensor) -> Tensor:
        return self.dreamer(conditions)

    @cached_property
    def dreamer(self) -> Dreamer:
        """Trained when it is first needed, from the solver alone. As no submodule, it is never saved."""
        config, frozen = self.config, self.classifier.frozen()
        syllabus, jitter, mismatches = frozen.syllabus, int(JITTER * min(self.spec.shape[1:])), []
        for layer in frozen.solver.eval().modules():
            if isinstance(layer, BATCH_NORMS) and layer.track_running_stats:
                layer.register_forward_pre_hook(lambda layer, inputs: mismatches.append(mismatch(layer, inputs[0])))

        def losses(step: int) -> dict[str, Tensor]:
            in_turn = torch.arange(config.batch_size, device=frozen.device) + step * config.batch_size
            conditions = in_turn // 2 % len(syllabus.conditions)  # in pairs, which `sameness` compares
            mismatches.clear()
            x, tasks = dreamer(conditions), syllabus.task_of[conditions]
            offsets = torch.randint(-jitter, jitter + 1, (2,)).tolist()
            logits = frozen.within_task(frozen(x.roll(offsets, (2, 3)), tasks).logits, tasks)
            doubts = F.cross_entropy(logits, syllabus.output_of[conditions], reduction="none")
            terms = {"class": doubts.clamp(min=SURE).mean(), "sameness": config.diversity * sameness(x)}
            if mismatches:
                ramp = min(1, 2 * step / config.steps) ** 2  # at full weight, it would settle on swapped classes
                terms["statistics"] = ramp * config.statistics * torch.stack(mismatches).mean()
            return terms | {"roughness": config.smoothness * roughness(x)}

        with seeded("inversion", syllabus.tasks):
            dreamer = Dreamer(self.spec.shape, len(syllabus.conditions), config.channels).to(frozen.device)
            minimise("inversion", config, Objective(dreamer, lambda step: step, losses))
        return dreamer
