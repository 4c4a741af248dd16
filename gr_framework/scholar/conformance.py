"""The checks that every component, built in or not, should pass.

Each takes an untrained component and has it learn small tasks on several shapes of rows, so give it
few steps. A component may refuse a shape by raising `ScholarError` from `build`, but not every shape.
The checks run on the CPU, because CUDA's kernels don't repeat bit for bit.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import Any, get_args

import torch
from torch import Tensor

from gr_framework import registry
from gr_framework.components.addon import Addon
from gr_framework.components.encoder import Encoder
from gr_framework.components.generator import Generator
from gr_framework.components.network import Network
from gr_framework.components.solver import Solver
from gr_framework.errors import ScholarError
from gr_framework.options import Scenario
from gr_framework.randomness import seeded
from gr_framework.scholar.scholar import Scholar
from gr_framework.training.monitor import Monitor

Shapes = Sequence[tuple[int, ...]]
SHAPES = ((1, 28, 28), (3, 32, 32), (1, 8, 8), (1, 9, 13), (12,))


def check_generator(generator: Generator, shapes: Shapes = SHAPES) -> None:
    """Raise `AssertionError` unless its samples have the right shape, are finite, heed the seed and survive saving."""

    def samples(scholar: Scholar, x: Tensor) -> Tensor:
        assert scholar.generator is not None
        for n in (1, 7):
            conditions = torch.arange(n, device=scholar.device) % len(scholar.syllabus.conditions)
            with seeded("conformance"), torch.no_grad():
                drawn = scholar.generator.sample(conditions)
            _require(drawn.shape == (n, *x.shape[1:]), f"return one row per condition, not {tuple(drawn.shape)}", x)
        _require(not torch.equal(scholar.sample(4, seed=0), scholar.sample(4, seed=1)), "use torch's random numbers", x)
        return drawn

    _check(lambda scenario: Scholar(generator, _small_solver(), scenario=scenario, device="cpu"), samples, shapes)


def check_solver(solver: Solver, shapes: Shapes = SHAPES) -> None:
    """Raise `AssertionError` unless it scores each row alone, for every class, and survives saving."""
    _check(lambda scenario: Scholar("mixture", solver, scenario=scenario, device="cpu"), _probabilities, shapes)


def check_addon(addon: Addon, shapes: Shapes = SHAPES) -> None:
    """Raise `AssertionError` unless it survives saving, gives its `terms`, and counts the real rows that it keeps."""

    def observe(scholar: Scholar, x: Tensor) -> Tensor:
        (addon,), rows = scholar.addons, scholar.encode(x).values.flatten(1).float()
        kept = (t.flatten(1).float().cpu() for t in addon.state_dict().values() if t.shape[1:] == x.shape[1:])
        copies = sum(int((torch.cdist(t, rows, p=torch.inf).amin(1) < 1e-6).sum()) for t in kept)
        _require(copies <= addon.stored_real_samples, "count the real rows that it keeps in stored_real_samples", x)
        return _probabilities(scholar, x)

    _check(
        lambda scenario: Scholar(None, _small_solver(), [addon], scenario=scenario, device="cpu"),
        observe,
        shapes,
        addon.scenarios,
    )


def check_encoder(encoder: Encoder | Sequence[Encoder], shapes: Shapes = SHAPES) -> None:
    """Raise `AssertionError` unless it encodes each row alone, in the shape that it declares, and survives saving."""

    def features(scholar: Scholar, x: Tensor) -> Tensor:
        together, alone = scholar.encode(x).values.float(), scholar.encode(x[:1]).values.float()
        _require(together.shape[1:] == scholar.encoded_spec.shape, "give rows of the shape that `build` returns", x)
        _require(torch.allclose(together[:1], alone, atol=0.05, rtol=0.05), "encode a row alike in any batch", x)
        return together

    _check(lambda scenario: Scholar(None, _small_solver(), encoder=encoder, device="cpu"), features, shapes, ["class"])


class _Terms(Monitor):
    def on_losses(self, phase: str, step: int, steps: int, losses: Any) -> None:
        self.names = set(losses)


def _check(
    make: Callable[[Scenario], Scholar],
    observe: Callable[[Scholar, Tensor], Tensor],
    shapes: Shapes,
    scenarios: Sequence[Scenario] = get_args(Scenario),
) -> None:
    taken = list(_prepared(make, shapes, scenarios))
    if not taken:
        raise AssertionError(f"the component must take at least one of the shapes {tuple(shapes)}")
    for scholar, x in taken:
        scholar.learn(x[:24], [0, 1] * 12)
        with tempfile.TemporaryDirectory() as folder:
            scholar.save(folder)
            module = scholar.solver if type(scholar.solver) is Network else None
            reloaded = Scholar.load(folder, solver=module, device="cpu", trust_code=True)
        observed = observe(scholar, x)
        _require(bool(observed.isfinite().all()), "give finite values", x)
        _require(torch.equal(observed, observe(reloaded, x)), "act the same after save and load", x)
        for each in (scholar, reloaded):
            each.learn(x[24:], [2] * 12, seen := _Terms())
        _require(torch.equal(observe(scholar, x), observe(reloaded, x)), "learn the same after save and load", x)
        for addon in scholar.addons:
            _require(set(addon.terms) <= seen.names, f"return each of its terms, {addon.terms}, from `loss`", x)


def _prepared(
    make: Callable[[Scenario], Scholar], shapes: Shapes, scenarios: Sequence[Scenario]
) -> Iterator[tuple[Scholar, Tensor]]:
    for shape, scenario in zip(shapes, cycle(scenarios)):
        with seeded("conformance"):
            x = torch.randint(256, (36, *shape), dtype=torch.uint8) if len(shape) == 3 else 3 * torch.randn(36, *shape)
        scholar = make(scenario)
        try:
            scholar.prepare(x, [0, 1] * 18)
        except ScholarError:
            continue
        yield scholar, x


def _probabilities(scholar: Scholar, x: Tensor) -> Tensor:
    together, alone = scholar.predict_proba(x, 1), scholar.predict_proba(x[:1], 1)
    _require(together.shape == (len(x), len(scholar.classes)), "give one score for each class", x)
    _require(torch.allclose(together[:1], alone, atol=1e-3, equal_nan=True), "score a row alike in any batch", x)
    return together


def _small_solver() -> Solver:
    return registry.find("solver", "mlp")(hidden=8, steps=2)


def _require(holds: bool, duty: str, x: Tensor) -> None:
    if not holds:
        raise AssertionError(f"the component must {duty} (rows of shape {tuple(x.shape[1:])})")
