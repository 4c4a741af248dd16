"""The checks that every generator, built in or not, should pass."""

import tempfile
from collections.abc import Sequence
from typing import get_args

import torch
from torch import Tensor

from gr_framework import registry
from gr_framework.components.generator import Generator
from gr_framework.errors import ScholarError
from gr_framework.options import Scenario
from gr_framework.randomness import seeded
from gr_framework.scholar.scholar import Scholar

SHAPES = ((1, 28, 28), (3, 32, 32), (1, 8, 8), (1, 9, 13), (12,))


def check_generator(generator: Generator, shapes: Sequence[tuple[int, ...]] = SHAPES) -> None:
    """Raise `AssertionError` unless this untrained generator keeps the contract.

    It learns two small tasks for each shape, so give it few steps. It may refuse a shape by
    raising `ScholarError` from `build`, but not every shape.
    """
    taken = 0
    for index, shape in enumerate(shapes):
        scenario = get_args(Scenario)[index % 3]
        with seeded("conformance"):
            x = torch.rand(36, *shape) if len(shape) == 3 else 3 * torch.randn(36, *shape)
        scholar = Scholar(generator, registry.find("solver", "mlp")(hidden=8, steps=2), scenario=scenario)
        try:
            scholar.prepare(x, [0, 1] * 18)
        except ScholarError:
            continue
        taken += 1
        scholar.learn(x[:24], [0, 1] * 12)
        with tempfile.TemporaryDirectory() as folder:
            scholar.save(folder)
            reloaded = Scholar.load(folder, trust_code=True)
        _require(
            torch.equal(_samples(scholar, shape), _samples(reloaded, shape)),
            "sample the same after save and load",
            shape,
        )
        for each in (scholar, reloaded):
            each.learn(x[24:], [2] * 12)
        _require(
            torch.equal(_samples(scholar, shape), _samples(reloaded, shape)),
            "learn the same after save and load",
            shape,
        )
    _require(taken > 0, "take at least one shape", tuple(shapes))


def _samples(scholar: Scholar, shape: tuple[int, ...]) -> Tensor:
    assert scholar.generator is not None
    for n in (1, 7):
        conditions = torch.arange(n, device=scholar.device) % len(scholar.syllabus.conditions)
        with seeded("conformance"), torch.no_grad():
            x = scholar.generator.sample(conditions)
        _require(x.shape == (n, *shape), f"return one row per condition, not shape {tuple(x.shape)}", shape)
        _require(bool(x.isfinite().all()), "return finite values", shape)
    _require(not torch.equal(scholar.sample(4, seed=0), scholar.sample(4, seed=1)), "use torch's random numbers", shape)
    return x


def _require(holds: bool, duty: str, shape: object) -> None:
    if not holds:
        raise AssertionError(f"a generator must {duty} (rows of shape {shape})")
