"""WGAN-GP (Gulrajani et al. 2017), and the minimax GAN (Goodfellow et al. 2014)."""

from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from generators.networks import Architecture, Reader, Writer
from generators.textures import Textures, class_gaps, require_textures
from gr_framework import BelowOne, DataSpec, Lesson, Listed, NeuralGenerator, Objective, Rows


def gradient_penalty(critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor) -> Tensor:
    """(|grad critic| - 1)^2 for each row, at a random point between real and fake."""
    blend = torch.rand(len(real), *[1] * (real.ndim - 1), device=real.device)
    between = torch.lerp(fake.float(), real, blend).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (torch.linalg.vector_norm(slope.flatten(1), dim=1) - 1).square()


class GAN(NeuralGenerator):
    """Generative adversarial network. Each task gets a fresh critic, which is not kept."""

    class Config(NeuralGenerator.Config, Architecture):
        loss: Literal["wgan-gp", "minimax"] = "wgan-gp"
        critic_hidden: Listed[PositiveInt] = Field((128, 128), min_length=1)
        critic_steps: PositiveInt = 4
        penalty: NonNegativeFloat = 10.0
        steps: PositiveInt = 1500
        batch_size: int = Field(64, ge=2)
        lr: PositiveFloat = 2e-3
        momentum: BelowOne = 0.5
        beta2: BelowOne = 0.9
        average: BelowOne = 0.99
        distill_strength: NonNegativeFloat = 200.0

    config: Config
    adjustable = (*NeuralGenerator.adjustable, "critic_steps", "penalty", "feature_loss")

    @property
    def batches_per_step(self) -> int:
        return self.config.critic_steps

    def build(self, spec: DataSpec) -> None:
        if self.config.feature_loss:
            require_textures(spec)
        self.writer = Writer(spec, self.config, self.conditional)

    def sample(self, conditions: Tensor) -> Tensor:
        x = self.writer(torch.randn(len(conditions), self.config.latent, device=conditions.device), conditions)
        return x.sigmoid() if self.spec.pixels else x

    def objectives(self, lesson: Lesson) -> list[Objective]:
        config, batches = self.config, self.batches(lesson)
        outputs = len(lesson.syllabus.conditions) if self.conditional else 1
        design = config.model_copy(update={"hidden": config.critic_hidden})
        network = Reader(self.spec, design, outputs, conditional=False, slope=0.2).to(lesson.device)
        textures = Textures(lesson.rows.x) if config.feature_loss else None

        def critic(x: Tensor, conditions: Tensor) -> Tensor:
            scores = network(x, conditions)
            return (scores.gather(1, conditions[:, None]) if self.conditional else scores)[:, 0]

        def critic_losses(batch: tuple[Rows, Tensor]) -> dict[str, Tensor]:
            real, weights = batch
            with torch.no_grad():
                fake = self.sample(real.conditions)
            on_real, on_fake = critic(torch.cat([real.x, fake]), real.conditions.repeat(2)).chunk(2)
            if config.loss == "minimax":
                return {"critic": ((F.softplus(-on_real) + F.softplus(on_fake)) * weights).sum()}
            penalty = gradient_penalty(lambda x: critic(x, real.conditions), real.x, fake)
            return {
                "critic": ((on_fake - on_real) * weights).sum(),
                "gradient_penalty": config.penalty * (penalty * weights).sum(),
            }

        def fooling(real: Tensor, conditions: Tensor) -> dict[str, Tensor]:
            fake = self.sample(conditions)
            score = critic(fake, conditions)
            # Minimax in its non-saturating form, which that paper recommends.
            terms = {"adversarial": F.softplus(-score) if config.loss == "minimax" else -score}
            if textures:
                terms["features"] = config.feature_loss * class_gaps(textures(real), textures(fake), conditions)
            return terms

        # The generator takes its conditions from the critic's last batch.
        latest = self.objective(lesson, lambda step: batches((step + 1) * config.critic_steps - 1), fooling)
        return [Objective(network, batches, critic_losses, repeats=config.critic_steps), latest]
