"""Rehearsal, iCaRL, BiC and TOPIC."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import Spy, accuracy_on, digits, make, results, same_state, taught, tiny_scholar
from torch.nn import functional as F

from gr_framework import Addon, Replay, ScholarError
from gr_framework.components.keeper import herd
from solvers.addons.bic import fit_bias
from solvers.addons.neural_gas import NeuralGas
from solvers.addons.topic import anchor_loss


@given(st.integers(0, 99), st.integers(3, 20))
def test_herding_matches_brute_force_and_grows_by_prefix(seed, rows):
    features = torch.randn(rows, 5, generator=torch.Generator().manual_seed(seed)).double()
    unit, picks = F.normalize(features, dim=1), []
    for _ in range(rows):
        rest = [row for row in range(rows) if row not in picks]
        picks.append(min(rest, key=lambda row: (unit[[*picks, row]].mean(0) - unit.mean(0)).norm()))
    assert all(herd(features, count).tolist() == picks[:count] for count in range(rows + 2))


@pytest.mark.parametrize("name", ["rehearsal", "icarl", "bic", "agem", "der", "er-ace", "gdumb"])
def test_memory_never_exceeds_the_budget(name):
    scholar = tiny_scholar(None, [make("addon", name, budget=25)])
    for labels in (0, 1), (2,), (3, 4, 5, 6):
        assert 25 - len(taught(scholar, labels).classes) < scholar.stored_real_samples <= 25
    with pytest.raises(ScholarError, match="raise its budget"):
        scholar.learn(digits(7)[0], range(100, 130))


def test_a_small_class_is_kept_once_each():
    store = taught(tiny_scholar(None, [make("addon", "rehearsal", budget=20)]), (4,), each=3).addons[0].store
    assert sorted(store.x.flatten(1).tolist()) == sorted(digits(4, each=3)[0].reshape(3, -1).tolist())


def test_a_budget_in_bytes():
    scholar = taught(tiny_scholar(None, [make("addon", "rehearsal", budget_bytes=1300)]), (0, 1))
    assert scholar.addons[0].store.x.nbytes == 20 * 64


def test_icarl_predicts_the_nearest_fresh_mean():
    scholar = taught(tiny_scholar(None, ["icarl"]), (0, 1), (2, 3))
    store, x = scholar.addons[0].store, digits(0, 1, 2, 3, part="test")[0]
    stored, tested = (F.normalize(scholar.solver.features(rows / 255), dim=1) for rows in (store.x, torch.tensor(x)))
    means = F.normalize(torch.stack([stored[store.conditions == label].mean(0) for label in range(4)]), dim=1)
    scholar.solver.head.weight.data.zero_()
    assert scholar.predict(x) == torch.cdist(tested, means).argmin(1).tolist()


def test_bic_recovers_a_planted_bias():
    torch.manual_seed(0)
    logits = 2 * torch.randn(30_000, 4)
    targets = logits.softmax(1).multinomial(1)[:, 0]
    logits[:, 2:] = (logits[:, 2:] + 1.5) / 0.6
    assert fit_bias(logits, targets, torch.ones(30_000), old=2, prior=0.01) == pytest.approx((0.6, -1.5), abs=0.04)


class Before(Addon):
    """Placed first, it sees every trained row, and the solver before the others consolidate."""

    def loss(self, step):
        self.rows = getattr(self, "rows", set()) | {
            row.numpy().tobytes() for row in (step.batch.x * 255).round().byte()
        }
        return {}

    def end_task(self, lesson):
        self.solver = [copy.deepcopy(lesson.classifier.solver)]


def test_bic_validates_on_unseen_rows_and_then_changes_only_alpha_and_beta():
    scholar = taught(tiny_scholar(None, [Before(), "bic"], "cnn"), (0, 1), (2, 3))
    before, bic = scholar.addons
    assert bic.validation.conditions.tolist() == [0, 1, 2, 3]
    assert not before.rows & {row.numpy().tobytes() for row in bic.validation.x}
    assert len(before.rows) > 80
    assert same_state(before.solver[0], scholar.solver)
    assert (bic.alpha != 1).tolist() == (bic.beta != 0).tolist() == [False, False, True, True]


@pytest.mark.parametrize("conditional", [True, False])
def test_bic_on_generated_rows_corrects_a_bias_and_stores_nothing(conditional):
    generator = make(
        "generator", "vae", conditional=conditional, hidden=64, steps=200, batch_size=32, lr=1e-2, beta=0.2
    )
    solver, starved = make("solver", "mlp", steps=100, lr=1e-2), Replay(share=0.5, weight=0.003)
    scholars = [tiny_scholar(generator, addons, solver, replay=starved) for addons in ([], ["bic"])]
    plain, corrected = (accuracy_on(taught(s, (0, 1), (2, 3), each=None), 0, 1, 2, 3) for s in scholars)
    assert corrected > plain + 0.03
    assert scholars[1].stored_real_samples == 0


def test_a_gas_step_joins_exactly_the_nearest_two_and_old_edges_expire():
    gas = NeuralGas(rate=0.1, reach=2, lifetime=2)
    start = torch.tensor([[0.0], [10], [-10], [50]])
    gas.grow(start.clone())
    gas.adapt(torch.tensor([[4.0]]))
    assert gas.ages.nonzero().tolist() == [[0, 1], [1, 0]]
    torch.testing.assert_close(gas.centroids, start + 0.1 * (-torch.arange(4)[:, None] / 2).exp() * (4 - start))
    for edges in ([[0, 1], [0, 2], [1, 0], [2, 0]], [[0, 2], [2, 0]]):
        gas.adapt(torch.tensor([[-3.0]]))
        assert gas.ages.nonzero().tolist() == edges


def test_a_batch_of_one_row_repeated_moves_the_gas_as_its_steps_would():
    together, in_turn = NeuralGas(0.1, 1, 9), NeuralGas(0.1, 1, 9)
    for gas in together, in_turn:
        gas.grow(torch.tensor([[0.0], [10], [-30]]))
    together.adapt(torch.full((5, 1), 4.0), first_movable=1)
    for _ in range(5):
        in_turn.adapt(torch.tensor([[4.0]]), first_movable=1)
    torch.testing.assert_close(together.state_dict(), in_turn.state_dict())


def test_the_anchor_loss_has_its_closed_form():
    centroids, variances = torch.randn(3, 4), torch.rand(3, 4) + 0.1
    moved = centroids.clone()
    moved[1, 2] += 0.5
    torch.testing.assert_close(anchor_loss(moved, centroids, variances), torch.tensor([0, 0.25 / variances[1, 2], 0]))


def test_topic_starts_at_its_anchors_and_leaves_batch_norm_alone():
    scholar, spy = taught(tiny_scholar(None, ["topic"], "cnn"), (0, 1, 2)), Spy()
    statistics = [buffer.clone() for buffer in scholar.solver.buffers()]
    scholar.solver.config = scholar.solver.config.model_copy(update={"steps": 1})
    scholar.learn(*digits(3, each=5), spy)
    assert spy.losses["solver"][0]["anchor"] == pytest.approx(0, abs=1e-8)
    assert all(map(torch.equal, statistics, scholar.solver.buffers()))
    assert scholar.stored_real_samples == 20 + 5


def test_topic_without_rehearsal_holds_the_old_outputs_of_the_head():
    scholar = taught(tiny_scholar(None, [make("addon", "topic", rehearse=False)]), (0, 1, 2))
    before = copy.deepcopy(scholar.solver.head)
    head = taught(scholar, (3,), each=5).solver.head
    assert torch.equal(head.weight[:3], before.weight)
    assert torch.equal(head.bias[:3], before.bias)
    assert head.weight[3].abs().max() > 0


def test_topic_beats_fine_tuning_on_a_few_shot_stream(scholar, no_report):
    stream = "--generator", "none", "--tasks", "6,1,1,1,1", "--shots", 5, "--solver.steps=60", "--mlp.hidden=64"
    scholar("train", *stream, "--out", "tuned")
    assert "harmonic mean" in scholar(
        "train", *stream, "--addons", "topic", "--topic.nodes=60", "--topic.gas_steps=500", "--out", "topic"
    )
    assert results("topic")["final_accuracy"] > results("tuned")["final_accuracy"] + 0.2
    assert results("topic")["novel_accuracy"] > 0.4
    assert results("topic")["warnings"] == []
