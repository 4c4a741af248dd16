"""Diffusion's samplers, against the exact denoiser of a Gaussian."""

from itertools import pairwise

import pytest
import torch

from generators.samplers import SAMPLERS, TIMESTEPS, ddim, signal_shares, visited

SPREAD = 0.5
SHARES = signal_shares()


def exact(x, timestep):
    share = SHARES[timestep]
    return x * share.sqrt() * SPREAD**2 / (share * SPREAD**2 + 1 - share)


def test_every_allowed_number_of_steps_descends_evenly_from_pure_noise():
    for steps in range(1, TIMESTEPS // 2 + 1):
        timesteps = visited(steps)
        assert len(timesteps) == steps and timesteps[0] == TIMESTEPS - 1 and timesteps[-1] >= 0
        assert all(abs(high - low - TIMESTEPS / steps) < 1 for high, low in pairwise([*timesteps, -1]))


@pytest.mark.parametrize("steps", [61, 103, 121, 251, 334, 499, 500])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_exact_denoiser_gives_the_true_spread(sampler, steps):
    """Sampling a Gaussian only scales the noise, so noise of 1 ends as the spread."""
    assert SAMPLERS[sampler](exact, torch.ones(1, 1), steps).item() == pytest.approx(SPREAD, rel=2 / steps)


def test_ddim_equals_diffusers_where_the_steps_divide_the_schedule():
    from diffusers import DDIMScheduler

    theirs = DDIMScheduler(
        beta_schedule="squaredcos_cap_v2", prediction_type="sample", timestep_spacing="trailing", clip_sample=False
    )
    theirs.set_timesteps(10)
    x = noise = torch.randn(5, 3)
    for timestep in theirs.timesteps.tolist():
        x = theirs.step(exact(x, timestep), timestep, x).prev_sample
    assert torch.equal(ddim(exact, noise, 10), x)
