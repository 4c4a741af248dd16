"""Denoising diffusion (Ho et al. 2020) with classifier-free guidance (Ho and Salimans 2022)."""

from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from generators.denoisers import LightDenoiser, UNetDenoiser
from generators.samplers import SAMPLERS, TIMESTEPS, signal_shares
from gr_framework import BelowOne, DataSpec, Lesson, Listed, NeuralGenerator, Slope


class Diffusion(NeuralGenerator):
    """Diffusion on a cosine schedule, with a light denoiser or a UNet."""

    class Config(NeuralGenerator.Config):
        denoiser: Literal["light", "unet"] = "light"
        width: PositiveInt = 352
        depth: PositiveInt | None = None
        channels: Listed[PositiveInt] = Field((32, 48), min_length=1)
        patch: PositiveInt = 2
        predicts: Literal["v", "clean"] = "v"  # for a UNet; a narrow one cannot carry the noise through, as v needs
        sampler: Literal["ddim", "dpm-solver"] = "ddim"
        sampling_steps: int = Field(10, ge=1, le=TIMESTEPS // 2)
        guidance: NonNegativeFloat = 1.0
        condition_dropout: BelowOne = 0.1
        distill_pool: PositiveInt = 4096
        steps: PositiveInt = 1200
        lr: PositiveFloat = 2e-3
        average: BelowOne = 0.99
        distill_strength: NonNegativeFloat = 2.0

        @model_validator(mode="after")
        def _guidable(self) -> Self:
            if self.guidance != 1 and not (self.conditional and self.condition_dropout):
                raise ValueError("guidance needs conditional=true and condition_dropout above 0; or set guidance=1")
            return self

    config: Config
    adjustable = (*NeuralGenerator.adjustable, "sampler", "sampling_steps", "guidance", "distill_pool")
    signal: Tensor

    def build(self, spec: DataSpec) -> None:
        config = self.config
        self.denoiser: nn.Module = (
            UNetDenoiser(spec, config.channels, config.depth or 1, config.patch)
            if config.denoiser == "unet"
            else LightDenoiser(spec, config.width, config.depth or 2)
        )
        self.register_buffer("signal", signal_shares().sqrt(), persistent=False)

    def loss(self, x: Tensor, conditions: Tensor) -> dict[str, Tensor]:
        clean = 2 * x - 1 if self.spec.pixels else x
        predicted = self._denoise(*self._corrupt(clean, conditions))
        return {"denoising": (predicted - clean).square().flatten(1).mean(1)}

    def sample(self, conditions: Tensor) -> Tensor:
        return self.steer(conditions, None)

    def steer(self, conditions: Tensor, slope: Slope | None) -> Tensor:
        """Each predicted clean row moves by as much as is still undecided: the level of the noise."""

        def denoise(x: Tensor, timestep: int) -> Tensor:
            timesteps, guidance = torch.full_like(conditions, timestep), self.config.guidance
            clean = self._denoise(x, timesteps, conditions)
            if guidance != 1:
                clean = torch.lerp(self._denoise(x, timesteps, torch.full_like(conditions, -1)), clean, guidance)
            if slope:
                row = ((clean + 1) / 2).clamp(0, 1) if self.spec.pixels else clean
                clean = clean + self._levels(timesteps)[1] * slope(row.float(), conditions)
            return clean.clamp(-1, 1) if self.spec.pixels else clean

        noise = torch.randn(len(conditions), *self.spec.shape, device=conditions.device)
        x = SAMPLERS[self.config.sampler](denoise, noise, self.config.sampling_steps)
        return (x + 1) / 2 if self.spec.pixels else x

    def fit(self, lesson: Lesson) -> None:
        if lesson.teacher and lesson.teacher.generator and self.distils:
            # Sampling takes many passes, so distillation reuses one pool of old samples.
            old = torch.arange(lesson.syllabus.old_conditions, device=lesson.device)
            each = -(-self.config.distill_pool // len(old))
            x = lesson.teacher.generator.draw(old.repeat_interleave(each), raw=True)
            self._pool = (2 * x - 1 if self.spec.pixels else x).unflatten(0, (len(old), each))
        super().fit(lesson)
        vars(self).pop("_pool", None)

    def distill(self, teacher: Self, conditions: Tensor) -> Tensor:
        """Same noised old sample and noise level, same prediction."""
        inputs = self._corrupt(self._pool[conditions, torch.randint_like(conditions, self._pool.shape[1])], conditions)
        return F.mse_loss(self._denoise(*inputs), teacher._denoise(*inputs))

    def _corrupt(self, clean: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        timesteps = torch.randint_like(conditions, TIMESTEPS)
        signal, noise = self._levels(timesteps)
        dropped = torch.rand(len(clean), device=clean.device) < self.config.condition_dropout
        return signal * clean + noise * torch.randn_like(clean), timesteps, conditions.masked_fill(dropped, -1)

    def _denoise(self, x: Tensor, timesteps: Tensor, conditions: Tensor) -> Tensor:
        """The predicted clean rows."""
        output = self.denoiser(x, timesteps, conditions if self.conditional else torch.full_like(conditions, -1))
        if self.config.denoiser == "light" or self.config.predicts == "clean":
            return output
        signal, noise = self._levels(timesteps)
        return signal * x - noise * output

    def _levels(self, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        signal = self.signal[timesteps].view(-1, *[1] * len(self.spec.shape))
        return signal, (1 - signal.square()).sqrt()
