"""Variational autoencoder (Kingma and Welling 2014)."""

import math
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional as F

from generators.clusters import k_means
from generators.networks import Architecture, Reader, Writer
from gr_framework import DataSpec, Lesson, NeuralGenerator, Renumbering, as_float


class BernoulliError(torch.autograd.Function):
    """Binary cross-entropy on logits, summed over each row, in half the passes that torch's takes."""

    @staticmethod
    def forward(context: Any, logits: Tensor, x: Tensor) -> Tensor:
        p = logits.sigmoid()
        context.slope = p - x
        logits = logits.clamp(min=-80)  # below this, p underflows
        return logits.addcmul_(logits, x, value=-1).sub_(p.clamp_(min=math.exp(-80)).log_()).sum(1)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        return context.slope * upstream[0][:, None], None


class FittedPrior(nn.Module):
    """For each condition, a Gaussian mixture fitted to its codes after training (Ghosh et al. 2020).

    The codes of a class fill only part of the standard normal, and the rest decodes to smudges.
    """

    shares: Tensor  # (conditions, clusters), cumulative
    gaussians: Tensor  # (conditions, clusters, 1 + latent, latent): a mean and a factor of the covariance

    def __init__(self, clusters: int, latent: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.empty(0, clusters))
        self.register_buffer("gaussians", torch.empty(0, clusters, 1 + latent, latent))

    def add_condition(self, means: Tensor, variances: Tensor) -> None:
        shares, gaussians = (
            self.shares.new_zeros(1, self.shares.shape[1]),
            self.gaussians.new_zeros(1, *self.gaussians.shape[1:]),
        )
        for index, codes in enumerate(k_means(means, min(shares.shape[1], len(means) // (2 * means.shape[1])))):
            covariance = torch.atleast_2d(codes.T.double().cov(correction=0)) + (variances.mean(0) + 1e-6).diag()
            gaussians[0, index] = torch.cat([codes.mean(0)[None], torch.linalg.cholesky(covariance).T])
            shares[0, index] = len(codes)
        self.shares = torch.cat([self.shares, shares.cumsum(1) / shares.sum()])
        self.gaussians = torch.cat([self.gaussians, gaussians])

    def forward(self, noise: Tensor, conditions: Tensor) -> Tensor:
        chosen = (self.shares[conditions] <= torch.rand_like(noise[:, :1])).sum(1)
        return (F.pad(noise, (1, 0), value=1)[:, None] @ self.gaussians[conditions, chosen])[:, 0]


class VAE(NeuralGenerator):
    """Variational autoencoder, dense or convolutional."""

    class Config(NeuralGenerator.Config, Architecture):
        beta: NonNegativeFloat = 1.0
        prior_clusters: NonNegativeInt = 12  # with distillation; 0 samples the standard normal

    config: Config
    adjustable = (*NeuralGenerator.adjustable, "beta")

    def build(self, spec: DataSpec) -> None:
        self.encoder = Reader(spec, self.config, 2 * self.config.latent, self.conditional)
        self.decoder = Writer(spec, self.config, self.conditional)
        fitted = self.distils and self.config.prior_clusters  # retraining would move the old codes
        self.prior = FittedPrior(self.config.prior_clusters, self.config.latent) if fitted else None

    def fit(self, lesson: Lesson) -> None:
        super().fit(lesson)
        if self.prior is None:
            return
        for positions in lesson.rows.groups():
            rows = lesson.rows[positions]
            with torch.no_grad():
                means, log_variances = self.encoder(as_float(rows.x), rows.conditions).chunk(2, dim=1)
            self.prior.add_condition(means, log_variances.exp())

    def renumber(self, change: Renumbering) -> None:
        super().renumber(change)
        if self.prior:
            self.prior.shares, self.prior.gaussians = self.prior.shares[change.kept], self.prior.gaussians[change.kept]

    def loss(self, x: Tensor, conditions: Tensor) -> dict[str, Tensor]:
        """The negative evidence lower bound, per value of the input."""
        mean, log_variance = self.encoder(x, conditions).chunk(2, dim=1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        output, x = self.decoder(z, conditions).flatten(1).float(), x.flatten(1)
        error = BernoulliError.apply(output, x) if self.spec.pixels else (output - x).square().sum(1)
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return {"reconstruction": error / self.spec.size, "kl": kl * (self.config.beta / self.spec.size)}

    def sample(self, conditions: Tensor) -> Tensor:
        z = torch.randn(len(conditions), self.config.latent, device=conditions.device)
        x = self.decoder(self.prior(z, conditions) if self.prior else z, conditions)
        return x.sigmoid() if self.spec.pixels else x
