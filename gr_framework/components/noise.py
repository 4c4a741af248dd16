"""The Gaussian mechanism: how much noise a guarantee needs, and noise that nobody can draw again."""

import math
import os
from functools import cache

import numpy as np
import torch
from torch import Tensor


@cache
def noise_multiplier(epsilon: float, delta: float) -> float:
    """The deviation, for a sensitivity of one, at which one Gaussian release is exactly (epsilon, delta)-private."""
    from opacus.accountants.analysis.gdp import delta_eps_mu
    from scipy.optimize import brentq

    return 1 / brentq(lambda mu: delta_eps_mu(eps=epsilon, mu=mu) - delta, 1e-6, 100)


def greatest_auc(epsilon: float, delta: float) -> float:
    """What the best attack can reach on average, in telling whether a row was in a release."""
    return (1 + math.erf(0.5 / noise_multiplier(epsilon, delta))) / 2


def entropy_normal(shape: torch.Size) -> Tensor:
    """Standard normal numbers from the operating system. A seed is in every run's config, so it would undo them."""
    bits = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64) >> np.uint64(12)
    return torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**52)).view(shape)


class Budget:
    """Hands out shares of one release.

    Gaussian releases compose exactly: their squared ratios of sensitivity to noise add up, even if each is chosen
    in view of the earlier ones (Dong et al. 2019; Smith and Thakurta 2022). So the shares must sum to at most one.
    """

    def __init__(self, multiplier: float) -> None:
        self.multiplier, self.left = multiplier, 1.0

    def spend(self, share: float, sensitivity: float) -> float:
        """The deviation of the noise for a statistic that one row moves by at most `sensitivity`."""
        if not 0 < share <= self.left + 1e-12:
            raise RuntimeError(f"a share of {share} overdraws the privacy budget, of which {self.left} is left")
        self.left -= share
        return self.multiplier * sensitivity / math.sqrt(share)


def noisy(exact: Tensor, deviation: float) -> Tensor:
    return exact.double() + deviation * entropy_normal(exact.shape)
