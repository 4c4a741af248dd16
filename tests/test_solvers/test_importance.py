"""L2, EWC and MAS against their closed forms."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import digits, make, same_state, taught, tiny_scholar

from gr_framework import Spring
from solvers.addons.ewc import EWC
from solvers.addons.mas import MAS


def pixels(*labels, each=30):
    return torch.tensor(digits(*labels, each=each)[0])[:, None] / 255


def importance(scholar):
    return [spring.importance for spring in scholar.addons[0].springs]


def linear(addon, each):
    scholar = taught(tiny_scholar(None, [addon], make("solver", "mlp", hidden=())), (0, 1, 2), each=each)
    x = pixels(0, 1, 2, each=each).flatten(1)
    return scholar, x, scholar.solver(x).detach()


@pytest.mark.parametrize("each", [1, 20, 100])  # one batch, and several
def test_fisher_of_a_linear_softmax(each):
    scholar, x, logits = linear("ewc", each)
    p = logits.softmax(1)
    torch.testing.assert_close(importance(scholar)[0], (p * (1 - p)).T @ x.square() / len(x))


def test_a_sampled_fisher_is_close_to_the_exact_one():
    exact, sampled = (importance(linear(EWC(expectation=kind), 140)[0])[0] for kind in ("exact", "sampled"))
    assert (exact - sampled).norm() < 0.15 * exact.norm()


@pytest.mark.parametrize("each", [1, 20, 100])
def test_mas_of_a_linear_map(each):
    scholar, x, logits = linear("mas", each)
    torch.testing.assert_close(importance(scholar)[0], 2 * logits.abs().T @ x / len(x))


@pytest.mark.parametrize("solver", ["mlp", "cnn", "resnet", "quick-resnet"])
@pytest.mark.parametrize("addon", ["ewc", "mas"])
def test_batched_importance_equals_one_row_at_a_time(addon, solver):
    scholar = taught(tiny_scholar(None, [addon], solver), (0, 1, 2), each=3)
    parameters = list(scholar.solver.parameters())
    expected = [torch.zeros_like(parameter) for parameter in parameters]
    for x in pixels(0, 1, 2, each=3):
        logits = scholar.solver(x[None])[0]
        terms = (
            zip(logits.softmax(0).detach(), logits.log_softmax(0), strict=True)
            if addon == "ewc"
            else [(1, logits @ logits)]
        )
        for weight, term in terms:
            for total, gradient in zip(expected, torch.autograd.grad(term, parameters, retain_graph=True), strict=True):
                total += weight * (gradient.square() if addon == "ewc" else gradient.abs()) / 9
    torch.testing.assert_close(importance(scholar), expected, rtol=1e-3, atol=1e-5)


def test_hebbian_importance_is_the_global_one_of_a_single_relu_layer():
    scholar = taught(tiny_scholar(None, [MAS(hebbian=True)], make("solver", "mlp", hidden=8)), (0, 1))
    layer, rows = scholar.solver.layers[0], pixels(0, 1).flatten(1)
    each_row = [torch.autograd.grad(layer(x).relu().square().sum(), layer.weight)[0].abs() for x in rows]
    torch.testing.assert_close(importance(scholar)[0], torch.stack(each_row).mean(0))
    torch.testing.assert_close(importance(scholar)[0], 2 * layer(rows).relu().T.detach() @ rows / len(rows))


def test_mas_can_take_its_importance_from_unlabelled_data(tmp_path):
    np.savez(tmp_path / "unlabelled.npz", x=digits(7, 8)[0])
    scholar, _, _ = linear(MAS(unlabelled=tmp_path / "unlabelled.npz"), 10)
    x = pixels(7, 8).flatten(1)
    torch.testing.assert_close(importance(scholar)[0], 2 * scholar.solver(x).detach().abs().T @ x / len(x))


@given(st.integers(0, 99), st.integers(1, 4), st.booleans())
def test_one_spring_pulls_like_all_its_tasks(seed, tasks, online):
    torch.manual_seed(seed)
    anchors, fishers, theta = torch.randn(tasks, 6), torch.randn(tasks, 6).relu(), torch.randn(6, requires_grad=True)
    spring, ewc = Spring(theta), EWC(online=online, decay=0.5)
    for anchor, fisher in zip(anchors, fishers, strict=True):
        ewc.consolidate(spring, anchor, fisher)
    (3 * spring(theta)).backward()
    decays = 0.5 ** torch.arange(tasks).flip(0)[:, None]
    pulls = decays * fishers * (theta - anchors[-1]) if online else fishers * (theta - anchors)
    torch.testing.assert_close(theta.grad, 3 * pulls.sum(0).detach(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["l2", "ewc", "mas"])
def test_strength_zero_equals_absence_and_the_default_holds_weights(name):
    first = taught(tiny_scholar(None, scenario="task"), (0, 1))
    absent = taught(copy.deepcopy(first), (2, 3))
    off, on = (
        taught(tiny_scholar(None, [make("addon", name, **o)], scenario="task"), (0, 1), (2, 3))
        for o in ({"strength": 0}, {})
    )
    assert same_state(off.solver, absent.solver)
    moved_on, moved_off = ((s.solver.layers[0].weight - first.solver.layers[0].weight).norm() for s in (on, off))
    assert moved_on < moved_off
