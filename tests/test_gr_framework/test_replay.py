from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import Spy, digits, make, same_state, taught, tiny_scholar
from torch.nn import functional as F

from gr_framework import Addon, Replay
from gr_framework.training.augment import Augmentation, augment
from gr_framework.training.feeds import spread
from gr_framework.training.losses import distillation


class Tap(Addon):
    """Keeps the last task's batches, and the gradient that each gave the logits."""

    def begin_task(self, lesson):
        self.seen = []
        return super().begin_task(lesson)

    def loss(self, step):
        record = {"batch": step.batch, "logits": step.output.logits.detach()}
        step.output.logits.register_hook(lambda gradient: record.update(gradient=gradient))
        self.seen.append(record)
        return {}


def second_task(batch_size=32, old=(0, 1), generator="mixture", addons=(), steps=6, **replay):
    solver = make("solver", "mlp", batch_size=batch_size, steps=steps)
    scholar, spy = taught(tiny_scholar(generator, [Tap(), *addons], solver, replay=Replay(**replay)), old), Spy()
    x, y = digits(8, 9)
    scholar.learn(x, y + 10, spy)
    return scholar.addons[0].seen, spy


@pytest.mark.parametrize(("share", "generated"), [(0.25, 8), (0, 0), (1, 32), ("tasks", 16)])
def test_the_logged_mix_is_the_real_one(share, generated):
    seen, spy = second_task(share=share)
    assert spy.mix == {"real": 32 - generated, "generated_new": 0, "stored": 0, "generated_old": generated}
    assert {int((step["batch"].targets < 2).sum()) for step in seen} == {generated}
    assert spy.replay_weight == pytest.approx(generated / 32)


def test_no_class_starves_in_a_batch_of_four():
    seen, _ = second_task(batch_size=4, old=range(10), steps=16)
    for start in range(0, 16, 4):  # each pool of samples lasts four steps
        counts = Counter(target for step in seen[start : start + 4] for target in step["batch"].targets.tolist())
        assert {counts[old] for old in range(10)} == {1, 2}
    assert {10, 11} <= {target for step in seen for target in step["batch"].targets.tolist()}


def test_gradient_is_the_weighted_sum_of_real_and_replay():
    seen, _ = second_task(share=0.25, weight=0.7, labels="soft", temperature=2)
    batch, logits, gradient = seen[0].values()
    real = logits[:24].softmax(1) - F.one_hot(batch.targets[:24], 4)
    replay = 2 * ((logits[24:] / 2).softmax(1) - F.pad((batch.soft_targets / 2).softmax(1), (0, 2)))
    torch.testing.assert_close(gradient, torch.cat([0.3 * real / 24, 0.7 * replay / 8]))


def test_every_source_can_share_a_batch():
    _, spy = second_task(addons=["rehearsal"], share=0.5, symmetry=0.25)
    assert spy.mix == {"real": 12, "generated_new": 4, "stored": 8, "generated_old": 8}


def test_on_top_keeps_the_real_rows():
    _, spy = second_task(share=0.5, on_top=True)
    assert (spy.mix["real"], spy.mix["generated_old"]) == (32, 32)


@pytest.mark.parametrize(("settings", "distinct"), [({}, 96), ({"pool": 10}, 10), ({"pool": 10, "refresh": 3}, 20)])
def test_the_pool_limits_distinct_samples(settings, distinct):
    seen, _ = second_task(share=0.5, **settings)
    assert len(torch.cat([step["batch"].x[16:] for step in seen]).unique(dim=0)) == distinct


@pytest.mark.parametrize("labels", ["hard", "soft"])
def test_labels_come_from_the_previous_solver(labels):
    scholar = taught(tiny_scholar("vae", [Tap()], replay=Replay(labels=labels, share=0.5)), (0, 1))
    previous = taught(tiny_scholar("vae"), (0, 1))
    assert same_state(previous.solver, scholar.solver)
    batch = taught(scholar, (2, 3)).addons[0].seen[-1]["batch"]
    assert batch.targets[8:].tolist() == previous.predict(batch.x[8:])
    assert (batch.soft_targets is None) == (labels == "hard")


def test_task_il_gives_other_heads_no_gradient():
    solver = make("solver", "mlp", label_smoothing=0.2)
    scholar = tiny_scholar("mixture", [Tap()], solver, scenario="task", replay=Replay(labels="soft"))
    batch, _, gradient = taught(scholar, (0, 1), (2, 3), (4, 5)).addons[0].seen[-1].values()
    assert set(batch.tasks.tolist()) == {0, 1, 2}
    assert torch.equal(gradient != 0, torch.tensor([0, 0, 1, 1, 2, 2]) == batch.tasks[:, None])


@given(st.lists(st.integers(0, 9), min_size=1, max_size=12).filter(any), st.integers(1, 200))
def test_spread_is_proportional_to_within_one(weights, n):
    weights = torch.tensor(weights, dtype=torch.float64)
    counts = spread(weights, n).bincount(minlength=len(weights))
    assert ((counts - n * weights / weights.sum()).abs() < 1).all()


@given(st.integers(0, 99), st.floats(0.5, 8))
def test_distillation_gradient_has_its_closed_form(seed, temperature):
    student, teacher = torch.randn(2, 6, 5, generator=torch.Generator().manual_seed(seed)).double()
    distillation(student.requires_grad_(), teacher, temperature).mean().backward()
    expected = temperature * ((student / temperature).softmax(1) - (teacher / temperature).softmax(1)) / 6
    torch.testing.assert_close(student.grad, expected.detach())


def test_shift_and_flip_move_whole_pixels():
    x = torch.zeros(300, 1, 7, 9)
    x[:, 0, 3, 2] = 1
    moved = augment(x, Augmentation(shift=1, flip=True))
    torch.testing.assert_close(moved.flatten(1).amax(1), torch.ones(300))
    assert {tuple(place[2:]) for place in (moved > 0.5).nonzero().tolist()} == {
        (row, column) for row in (2, 3, 4) for column in (1, 2, 3, 5, 6, 7)
    }
