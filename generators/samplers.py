"""Diffusion's noise schedule, and the ways to walk it from noise to clean rows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

TIMESTEPS = 1000

Denoise = Callable[[Tensor, int], Tensor]  # (noisy rows, timestep) -> the predicted clean rows


def signal_shares() -> Tensor:
    """At each timestep, the share of a noisy row's variance that is signal."""
    return _scheduler().alphas_cumprod


def visited(steps: int) -> list[int]:
    """Evenly spaced timesteps, from the noisiest. diffusers' own spacing can end on -1, through rounding."""
    return [round(TIMESTEPS * left / steps) - 1 for left in range(steps, 0, -1)]


def ddim(denoise: Denoise, x: Tensor, steps: int) -> Tensor:
    """Song et al. 2021. diffusers' version strides evenly, which is wrong unless `steps` divides `TIMESTEPS`."""
    timesteps = visited(steps)
    shares = torch.cat([signal_shares()[timesteps], torch.ones(1)])
    for timestep, share, next_share in zip(timesteps, shares[:-1], shares[1:], strict=True):
        clean = denoise(x, timestep)
        noise = (x - share**0.5 * clean) / (1 - share) ** 0.5
        x = next_share**0.5 * clean + (1 - next_share) ** 0.5 * noise
    return x


def dpm_solver(denoise: Denoise, x: Tensor, steps: int) -> Tensor:
    """DPM-Solver++ (Lu et al. 2022), of second order."""
    scheduler, timesteps = _scheduler(), visited(steps)
    scheduler.set_timesteps(timesteps=timesteps)
    for timestep in timesteps:
        x = scheduler.step(denoise(x, timestep), timestep, x).prev_sample
    return x


SAMPLERS = {"ddim": ddim, "dpm-solver": dpm_solver}


def _scheduler() -> Any:
    from diffusers.schedulers.scheduling_dpmsolver_multistep import DPMSolverMultistepScheduler

    return DPMSolverMultistepScheduler(TIMESTEPS, beta_schedule="squaredcos_cap_v2", prediction_type="sample")
