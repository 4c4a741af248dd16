"""No component mixes devices, or makes the host wait for the GPU within a step."""

import contextlib

import pytest
import torch
from simulated_gpu import CUDA, SimulatedGPU, on_gpu
from support import ADDONS, GENERATORS, digits, make, tiny_scholar

from gr_framework import Addon, Scholar
from gr_framework.training import loop


@pytest.fixture
def gpu(monkeypatch):
    step, mode = loop._Learner.step, SimulatedGPU()

    def without_waiting(learner, index):
        mode.may_wait = index == 0  # the first step may fill caches
        try:
            return step(learner, index)
        finally:
            mode.may_wait = True

    monkeypatch.setattr(loop._Learner, "step", without_waiting)
    monkeypatch.setattr(loop, "mixed_precision", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr("gr_framework.scholar.base.choose_device", lambda _: CUDA)
    with mode:
        yield


def live_a_life(scholar, folder):
    """New classes, one that comes back, saving and loading."""
    scholar.learn(*digits(0, 1, each=8))
    scholar.save(folder)
    scholar = Scholar.load(folder, trust_code=True)
    scholar.learn(*digits(1, 2, each=8))
    assert all(on_gpu(tensor) for part in scholar.parts.values() for tensor in part.state_dict().values())
    assert not on_gpu(scholar.predict_proba(digits(0, each=2)[0], 1))
    return scholar


def quick_solver(name="mlp"):
    return make("solver", name, steps=2)


@pytest.mark.parametrize("name", GENERATORS)
def test_generators(gpu, tmp_path, name):
    scholar = live_a_life(tiny_scholar(name, solver=quick_solver()), tmp_path)
    scholar.forget([0])
    assert not on_gpu(scholar.sample(2))


@pytest.mark.parametrize("name", ADDONS)
def test_addons(gpu, tmp_path, name):
    addon = make("addon", name)
    live_a_life(tiny_scholar(None, [addon], quick_solver("cnn"), scenario=addon.scenarios[0]), tmp_path)


@pytest.mark.parametrize("name", ["bayes", "nearest-mean", "ranpac", "experts"])
def test_closed_forms(gpu, tmp_path, name):
    live_a_life(tiny_scholar("mixture", solver=name), tmp_path).forget([0])


@pytest.mark.parametrize(
    ("term", "fault"), [(lambda z: z + torch.ones(2), "mixes"), (lambda z: z * z.max().item(), "waits")]
)
def test_the_simulation_finds_faults(gpu, term, fault):
    class Faulty(Addon):
        def loss(self, step):
            return {"faulty": term(step.output.logits).sum()}

    with pytest.raises(AssertionError, match=fault):
        tiny_scholar(None, [Faulty()], quick_solver()).learn(*digits(0, 1))
