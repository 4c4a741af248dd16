"""Variational autoencoder (Kingma and Welling 2014)."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from generators.networks import Architecture, Reader, Writer
from gr_framework import DataSpec, NeuralGenerator


class VAE(NeuralGenerator):
    """Variational autoencoder, dense or convolutional."""

    class Config(NeuralGenerator.Config, Architecture):
        beta: NonNegativeFloat = 1.0

    config: Config

    def build(self, spec: DataSpec) -> None:
        self.encoder = Reader(spec, self.config, 2 * self.config.latent, self.conditional)
        self.decoder = Writer(spec, self.config, self.conditional)

    def loss(self, x: Tensor, conditions: Tensor) -> dict[str, Tensor]:
        """The negative evidence lower bound, per value of the input."""
        mean, log_variance = self.encoder(x, conditions).chunk(2, dim=1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        error = F.binary_cross_entropy_with_logits if self.spec.pixels else F.mse_loss
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1)
        return {
            "reconstruction": error(self.decoder(z, conditions), x, reduction="none").flatten(1).mean(1),
            "kl": kl * (self.config.beta / 2 / self.spec.size),
        }

    def sample(self, conditions: Tensor) -> Tensor:
        x = self.decoder(torch.randn(len(conditions), self.config.latent, device=conditions.device), conditions)
        return x.sigmoid() if self.spec.pixels else x
