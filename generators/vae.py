"""Variational autoencoder (Kingma and Welling 2014)."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from generators.clusters import k_means
from generators.experts import Experts
from generators.networks import Architecture, Reader, Writer
from generators.textures import Textures, require_textures
from gr_framework import DataSpec, Lesson, NeuralGenerator, Objective, Renumbering, ScholarError, as_float

PIECE = 16  # importance samples that are decoded at once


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
        importance_samples: PositiveInt = 16  # for `log_likelihood`

    config: Config
    adjustable = (*NeuralGenerator.adjustable, "beta", "importance_samples", "feature_loss")

    def build(self, spec: DataSpec) -> None:
        if self.config.feature_loss:
            require_textures(spec)
        self.encoder = Reader(spec, self.config, 2 * self.config.latent, self.conditional)
        self.decoder = Writer(spec, self.config, self.conditional)
        fitted = self.distils and self.config.prior_clusters  # retraining would move the old codes
        self.prior = FittedPrior(self.config.prior_clusters, self.config.latent) if fitted else None
        with torch.device("meta"):
            self.encoders = Experts(Reader(spec, self.config, 2 * self.config.latent, conditional=False))
            self.decoders = Experts(Writer(spec, self.config, conditional=False))

    def fit(self, lesson: Lesson) -> None:
        if getattr(lesson.classifier.solver, "needs_likelihood", False):
            self._fit_experts(lesson)
            return
        super().fit(lesson)
        if self.prior is None:
            return
        for positions in lesson.rows.groups():
            rows = lesson.rows[positions]
            with torch.no_grad():
                means, log_variances = self.encoder(as_float(rows.x), rows.conditions).chunk(2, dim=1)
            self.prior.add_condition(means, log_variances.exp())

    def renumber(self, change: Renumbering) -> None:
        if self.decoders:
            self.encoders.keep(change.kept)
            self.decoders.keep(change.kept)
            return
        super().renumber(change)
        if self.prior:
            self.prior.shares, self.prior.gaussians = self.prior.shares[change.kept], self.prior.gaussians[change.kept]

    def objectives(self, lesson: Lesson) -> list[Objective]:
        textures = Textures(lesson.rows.x) if self.config.feature_loss else None
        return [self.objective(lesson, self.batches(lesson), partial(self.loss, textures=textures))]

    def loss(self, x: Tensor, conditions: Tensor, textures: Textures | None = None) -> dict[str, Tensor]:
        """The negative evidence lower bound, per value of the input, and the error in any `textures`."""
        mean, log_variance = self.encoder(x, conditions).chunk(2, dim=1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        output = self.decoder(z, conditions)
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        terms = {
            "reconstruction": self._error(output, x) / self.spec.size,
            "kl": kl * (self.config.beta / self.spec.size),
        }
        if textures:
            terms["features"] = self.config.feature_loss * (textures(output.sigmoid()) - textures(x)).square().mean(1)
        return terms

    def sample(self, conditions: Tensor) -> Tensor:
        z = torch.randn(len(conditions), self.config.latent, device=conditions.device)
        if self.decoders:
            x = z.new_empty(len(z), *self.spec.shape)
            for condition in conditions.unique().tolist():
                x[conditions == condition] = self.decoders(z[conditions == condition], condition)
        else:
            x = self.decoder(self.prior(z, conditions) if self.prior else z, conditions)
        return x.sigmoid() if self.spec.pixels else x

    def log_likelihood(self, x: Tensor) -> Tensor:
        """By importance sampling (van de Ven et al. 2021). Every row and condition gets the same, fixed noise."""
        if not self.decoders:
            raise ScholarError("a VAE has a likelihood only if it was trained for one; train with --solver bayes")
        count = self.config.importance_samples
        noise = torch.randn(count, 1, self.config.latent, generator=torch.Generator().manual_seed(0)).to(x.device)
        weights = [self._log_weights(x, condition, noise) for condition in range(len(self.decoders))]
        return torch.stack(weights, dim=2).logsumexp(0) - math.log(count)

    def _log_weights(self, x: Tensor, condition: int, noise: Tensor) -> Tensor:
        """log p(x | z) p(z) / q(z | x), as (samples, rows). As in the loss, `beta` tempers the first factor."""
        mean, log_variance = self.encoders(x, condition).chunk(2, dim=1)
        z = mean + (log_variance / 2).exp() * noise
        outputs = (
            self.decoders(some.flatten(0, 1), condition).view(len(some), -1, *x.shape[1:]) for some in z.split(PIECE)
        )
        errors = torch.stack([self._error(output, x) for some in outputs for output in some])
        return (noise.square() + log_variance - z.square()).sum(2) / 2 - errors / max(self.config.beta, 1e-3)

    def _error(self, output: Tensor, x: Tensor) -> Tensor:
        output, x = output.flatten(1).float(), x.flatten(1)
        return BernoulliError.apply(output, x) if self.spec.pixels else (output - x).square().sum(1)

    def _fit_experts(self, lesson: Lesson) -> None:
        """A VAE for each condition. Shared networks would fit the newest best, and so take every row for it."""
        for positions in lesson.rows.groups():
            alone = replace(lesson, rows=lesson.rows[positions], teacher=None)
            expert = VAE(**dict(self.config) | {"conditional": False, "keep": "auto"})
            expert.set_up(self.spec)
            expert.to(lesson.device).descend(alone, f"generator {len(self.decoders) + 1}")
            self.encoders.add(expert.encoder)
            self.decoders.add(expert.decoder)
