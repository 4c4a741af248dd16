"""The Gaussian mechanism keeps its promise: sensitivity, the scale of the noise, and what an attacker gains."""

import math

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.stats import kstest, norm

from gr_framework import DataSpec, Privacy, Rows, Scholar, principal_axes, release
from gr_framework.components.noise import entropy_normal, greatest_auc, noise_multiplier, noisy
from gr_framework.evaluation.membership import audit
from gr_framework.randomness import seeded

MODULE = "gr_framework.components.release.noisy"
SPEC = DataSpec((6,), pixels=False)


def task():
    """A large class, which gets a scatter of its own, a middling one, which gets a narrow one, and a small one."""
    torch.manual_seed(0)
    conditions = torch.tensor([0] * 3000 + [1] * 430 + [2] * 20)
    return Rows(0.1 * torch.randn(len(conditions), 6) + 0.3 * torch.eye(6)[conditions], conditions)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-12), (1, 1e-5), (8, 1e-6), (100, 1e-3)])
def test_the_accountants_noise_gives_exactly_delta(epsilon, delta):
    """By the definition: the mass that N(1, s) has over exp(epsilon) times that of N(0, s)."""
    s = noise_multiplier(epsilon, delta)
    start = epsilon * s**2 + 0.5

    def excess(t):
        return norm.pdf(t, 1, s) - math.exp(epsilon) * norm.pdf(t, 0, s)

    assert quad(excess, start, start + 12 * s, epsabs=0)[0] == pytest.approx(delta, rel=1e-4, abs=0)


def test_the_noise_is_normal_and_no_seed_repeats_it():
    draws = []
    for _ in range(2):
        with seeded(0):
            np.random.seed(0)
            draws.append(noisy(torch.full((100_000,), 5.0), 3))
    assert kstest(draws[0], norm(5, 3).cdf).statistic < 0.012
    assert torch.corrcoef(torch.stack(draws))[0, 1].abs() < 0.03
    assert entropy_normal(torch.Size([2, 3])).shape == (2, 3)


@pytest.mark.parametrize("condition", [0, 1])
@pytest.mark.parametrize("value", [-1e6, 0.2, torch.nan])
def test_a_release_sees_one_more_row_only_through_noise_of_the_accountants_scale(monkeypatch, condition, value):
    """Given the same noisy answers, a neighbouring task must give the same release, from nearby exact ones."""
    rows, multiplier, asked, moved = task(), 2.0, [], []

    def record(exact, deviation):
        asked.append((exact.clone(), deviation, noisy(exact, deviation)))
        return asked[-1][2].clone()

    def replay(exact, deviation):
        before, earlier_deviation, answer = asked[len(moved)]
        assert deviation == earlier_deviation
        moved.append(float((exact - before).double().square().sum()) / deviation**2)
        return answer.clone()

    monkeypatch.setattr(MODULE, record)
    first = release(rows, SPEC, multiplier)
    monkeypatch.setattr(MODULE, replay)
    second = release(Rows.join([rows, Rows(torch.full((1, 6), value), torch.tensor([condition]))]), SPEC, multiplier)

    assert first.pooled.tolist() == [False, True, True] and first.axes.flatten(1).any(1).tolist() == [True, True, False]
    assert all(map(torch.equal, first, second))
    assert sum(moved) * multiplier**2 <= 1 + 1e-6
    if (condition, value) == (1, -1e6):  # a row that is in every step, and clipped there, spends about all
        assert sum(moved) * multiplier**2 > 0.9


def test_without_noise_a_release_has_the_classes_means_and_covariances():
    rows = task()
    exact = release(rows, SPEC)
    assert exact.counts.tolist() == [3000, 430, 20]
    for number, members in enumerate(rows.groups()):
        x, axes = rows.x[members], exact.axes[number]
        torch.testing.assert_close(exact.means[number], x.mean(0))
        torch.testing.assert_close(axes.T @ axes, x.T.cov(correction=0))


def test_no_class_is_counted_as_tiny_by_chance():
    """Its mean would be huge, and would lead the next task's first guess astray."""
    rows = Rows(torch.zeros(900, 6), torch.arange(900) % 30)
    assert release(rows, SPEC, multiplier=4).counts.min() > 20


def test_cleaning_brings_a_noisy_covariance_much_nearer_the_truth():
    torch.manual_seed(0)
    axes, noise = torch.randn(3, 200), torch.randn(200, 200)
    true, noise = axes.T @ axes / 20 + torch.eye(200), 0.1 * (noise + noise.T) / 2**0.5
    cleaned = principal_axes(true + noise, blur=0.2 * 200**0.5)
    assert (cleaned.T @ cleaned - true).norm() < 0.3 * noise.norm()


def test_at_epsilon_one_the_audit_finds_no_more_than_the_guarantee_allows():
    torch.manual_seed(0)
    y = np.repeat(np.arange(40), 10)
    learned, unseen = (0.2 * torch.randn(len(y), 128) for _ in range(2))
    found = {}
    for privacy in (None, Privacy(epsilon=1, bounds=(-1, 1))):
        scholar = Scholar("mixture", "bayes", privacy=privacy, device="cpu")
        scholar.learn(learned, y)
        sides = (dict(enumerate(scholar.encode(x).values.split(10)[:20])) for x in (learned, unseen))
        found[bool(privacy)] = max(attack["auc"] for attack in audit(scholar, *sides)["mean"].values())
    allowed = norm.cdf(1 / noise_multiplier(1, privacy.delta) / 2**0.5)
    assert greatest_auc(1, privacy.delta) == pytest.approx(allowed)
    assert found[False] > 0.95 and found[True] < allowed + 0.1  # over three standard errors
