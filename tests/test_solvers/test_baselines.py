"""A-GEM, DER, ER-ACE and GDumb."""

import copy
from contextlib import contextmanager

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import Spy, accuracy_on, digits, make, same_state, taught, tiny_scholar
from torch.nn import functional as F

from gr_framework import Addon, Replay, ScholarError
from solvers.addons.agem import project
from solvers.addons.der import logit_errors

RULES = ["agem", "der", "er-ace"]


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def as_set(x):
    return {row.numpy().tobytes() for row in (x * 255 if x.is_floating_point() else x).round().byte()}


class Witness(Addon):
    """Keeps the latest task's batches with their logits, and its solver as it began."""

    def begin_task(self, lesson):
        self.seen, self.start = [], [copy.deepcopy(lesson.classifier.solver)]

    def loss(self, step):
        self.seen.append((step.batch, step.output.logits.detach()))
        return {}


class Gradients(Addon):
    """Placed after A-GEM, it sees what the optimiser gets."""

    def begin_task(self, lesson):
        self.seen = []

    def loss(self, step):
        old, losses = step.batch.old, step.row_losses
        self.parts = [flat(step.gradients(losses[rows].mean())) for rows in (~old, old)]
        return {}

    @contextmanager
    def around_update(self, lesson, step):
        self.seen.append((*self.parts, flat(each.grad for each in lesson.classifier.solver.parameters())))
        yield


@given(st.integers(0, 999), st.sampled_from([0, 1e-12, 1, 1e6]))
def test_a_projection_is_the_nearest_gradient_that_does_not_oppose_the_reference(seed, scale):
    g, r = torch.randn(2, 12, generator=torch.Generator().manual_seed(seed))
    projected = g.clone()
    project(projected.split([5, 7]), (scale * r).split([5, 7]))
    if g @ r >= 0 or not scale:
        assert torch.equal(projected, g)
    else:
        torch.testing.assert_close(projected, g - (g @ r) / (r @ r) * r)


@pytest.mark.parametrize("generator", [None, "mixture"])
def test_agem_steps_along_the_new_rows_gradient_unless_that_harms_old_rows(generator):
    scholar = taught(tiny_scholar(generator, ["agem", Gradients()]), (0, 1), (2, 3))
    seen = scholar.addons[1].seen
    assert any(new @ old < 0 for new, old, _ in seen)
    for new, old, used in seen:
        torch.testing.assert_close(used, new - min(new @ old, 0) / (old @ old) * old)
        assert used @ old > -1e-6


def test_der_matches_the_logits_that_existed_and_only_caps_later_ones():
    remembered = torch.tensor([[3.0, -1, torch.nan], [0, 2, 1]])
    logits = torch.tensor([[1.0, 0, -5, 2], [0, 2, -2, -9]], requires_grad=True)
    errors = logit_errors(logits, remembered)
    assert errors.tolist() == [[4, 1, 0, 9], [0, 0, 9, 0]]
    assert torch.autograd.grad(errors.sum(), logits)[0].isfinite().all()


def test_der_stores_plain_rows_and_never_recomputes_their_logits():
    scholar = taught(tiny_scholar(None, ["der"], make("solver", "mlp", noise=0.3, shift=1)), (0, 1))
    first = scholar.addons[0].store.rows
    assert as_set(first.x) <= as_set(scholar.encode(digits(0, 1)[0]).values)
    torch.testing.assert_close(first.extras["logits"], scholar.solver(first.x / 255))
    later = taught(scholar, (2, 3)).addons[0].store.rows
    assert torch.equal(later.extras["logits"][: len(first), :2], first.extras["logits"])
    assert later.extras["logits"][: len(first), 2:].isnan().all()


def test_stored_logits_follow_a_class_that_is_forgotten():
    scholar = taught(tiny_scholar(None, ["der"]), (0, 1, 2))
    scholar.drop([0])
    rows = scholar.addons[0].store.rows
    torch.testing.assert_close(rows.extras["logits"], scholar.solver(rows.x / 255))


def test_der_without_its_logits_is_rehearsal():
    addons = make("addon", "der", alpha=0, budget=999), make("addon", "rehearsal", budget=999)
    der, rehearsal = (taught(tiny_scholar(None, [addon]), (0,), (1,), each=1).solver for addon in addons)
    torch.testing.assert_close(der.state_dict(), rehearsal.state_dict())


def test_er_ace_has_its_closed_form():
    scholar, spy = taught(tiny_scholar(None, [Witness(), "er-ace"], make("solver", "mlp", steps=1)), (0, 1)), Spy()
    scholar.learn(*digits(2, 3), spy)
    ((batch, logits),), new = scholar.addons[0].seen, spy.mix["real"]
    incoming = F.cross_entropy(logits[:new, 2:], batch.targets[:new] - 2)
    replayed = F.cross_entropy(logits[new:], batch.targets[new:])
    assert spy.losses["solver"] == [{"er_ace": pytest.approx(float(incoming + replayed) / 2)}]
    assert set(batch.targets[new:].tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("generator", "replay"),
    [(None, Replay()), (None, Replay(exemplars="merge")), ("mixture", Replay()), ("mixture", Replay(symmetry=0.5))],
)
def test_er_ace_learns_tasks_of_one_class(generator, replay):
    scholar = tiny_scholar(generator, ["er-ace"], make("solver", "mlp", steps=40, lr=1e-2), replay=replay)
    taught(scholar, (0,), (1,), (2,))
    assert min(accuracy_on(scholar, label) for label in range(3)) > 0.6


@pytest.mark.parametrize("name", RULES)
def test_a_rule_stores_nothing_beside_a_generator(name):
    scholar = taught(tiny_scholar("mixture", [make("addon", name, budget=1)]), (0, 1), (2, 3))
    assert scholar.stored_real_samples == 0


def test_gdumb_trains_a_fresh_network_on_a_balanced_store_alone():
    scholar = taught(tiny_scholar(None, [make("addon", "gdumb", budget=12), Witness()], "cnn"), (0, 1))
    (first,) = scholar.addons[1].start
    gdumb, witness = taught(scholar, (2, 3)).addons
    assert gdumb.store.conditions.bincount().tolist() == [3, 3, 3, 3]
    assert as_set(torch.cat([batch.x for batch, _ in witness.seen])) == as_set(gdumb.store.x)
    del first.head, witness.start[0].head
    assert same_state(first, witness.start[0])
    with pytest.raises(ScholarError, match="--generator none"):
        tiny_scholar("mixture", ["gdumb"])
