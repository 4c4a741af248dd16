"""HAT, LwF and the baselines that hold shared layers back."""

import copy

import pytest
import torch
from support import Spy, accuracy_on, digits, make, same_state, taught, tiny_scholar

from gr_framework import Replay


@pytest.mark.parametrize("renew", [False, True])
@pytest.mark.parametrize("solver", ["mlp", "cnn"])
def test_hat_forgets_exactly_nothing_under_weight_decay(solver, renew):
    wide = {"mlp": {"hidden": (48, 48)}, "cnn": {"channels": (12, 16), "hidden": 32}}[solver]
    solver = make("solver", solver, weight_decay=0.1, steps=80, lr=1e-2, **wide)
    hat, x = make("addon", "hat", renew=renew), digits(0, 1, part="test")[0]
    scholar = taught(tiny_scholar(None, [hat], solver, scenario="task"), (0, 1))
    rows, first = scholar.encode(x).values, torch.zeros(len(x), dtype=torch.long)
    before, used = scholar.classifier.infer(rows, first), scholar.addons[0].summary()["hat_capacity_used"]
    after = taught(scholar, (2, 3), (4, 5)).classifier.infer(rows, first)
    assert torch.equal(before.features, after.features)
    assert torch.equal(before.logits, after.logits[:, :2])
    assert 0 < used < scholar.addons[0].summary()["hat_capacity_used"] <= 1
    assert accuracy_on(scholar, 4, 5, task=3) > 0.85


@pytest.mark.parametrize("renew", [False, True])
def test_hat_takes_up_dead_units_only_if_it_renews_them(renew):
    scholar = taught(tiny_scholar(None, [make("addon", "hat", renew=renew)], scenario="task"), (0, 1))
    layer, free = scholar.solver.layers[0], next(scholar.addons[0].parameters())[0] <= 0
    layer.bias.data[free] = -100
    taught(scholar, (2, 3))
    assert bool((layer.bias[free] > -1).all()) == renew


def test_hat_at_full_capacity_stays_finite():
    scholar, spy = taught(tiny_scholar(None, ["hat"], scenario="task"), (0, 1)), Spy()
    for embedding in scholar.addons[0].parameters():
        embedding.data.fill_(6)
    layers = copy.deepcopy(scholar.solver.layers)
    scholar.learn(*digits(2, 3), spy)
    assert spy.losses["solver"][-1]["hat"] == 0
    assert same_state(layers, scholar.solver.layers)


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_lwf_is_zero_through_its_warm_up_which_trains_only_the_new_head(scenario):
    scholar = taught(tiny_scholar(None, [make("addon", "lwf", warm_up=0.99)], scenario=scenario), (0, 1))
    before, spy = copy.deepcopy(scholar.solver), Spy()
    scholar.learn(*digits(2, 3), spy)
    assert spy.losses["solver"][-1]["lwf"] == pytest.approx(0, abs=1e-6)
    assert same_state(before.layers, scholar.solver.layers)
    assert torch.equal(before.head.weight, scholar.solver.head.weight[:2])
    assert scholar.solver.head.bias[2:].abs().min() > 0


def test_lwf_does_not_distil_generated_rows_twice():
    scholar, spy = taught(tiny_scholar("mixture", ["lwf"], replay=Replay(share=1, labels="soft")), (0, 1)), Spy()
    scholar.learn(*digits(2, 3), spy)
    assert list(spy.losses["solver"][-1]) == ["replay"]


@pytest.mark.parametrize(("name", "frozen"), [("feature-extraction", [True] * 3), ("finetune-fc", [True, True, False])])
def test_baselines_freeze_what_they_say(name, frozen):
    scholar = taught(tiny_scholar(None, [name], make("solver", "cnn", weight_decay=0.1), scenario="task"), (0, 1))
    before = copy.deepcopy(scholar.solver)
    assert list(map(same_state, before.blocks, taught(scholar, (2, 3)).solver.blocks)) == frozen
    assert torch.equal(before.head.weight, scholar.solver.head.weight[:2])


def test_slow_shared_scales_the_update():
    solver = make("solver", "mlp", steps=1)
    start = taught(tiny_scholar(None, [], solver), (0, 1)).solver.layers[0].weight
    full, slow = (
        taught(tiny_scholar(None, a, solver), (0, 1), (2, 3)).solver.layers[0].weight for a in ([], ["slow-shared"])
    )
    torch.testing.assert_close(slow - start, 0.1 * (full - start), atol=1e-7, rtol=1e-3)
