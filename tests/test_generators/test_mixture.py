import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import same_state, taught, tiny_scholar
from torch.distributions import MultivariateNormal

from generators import density
from generators.gaussians import combine, summarise
from generators.mixture import Mixture, posterior_mean
from gr_framework import Scholar


def blobs(*sizes, features=12, seed=0):
    """Classes 0, 1, ... of these sizes."""
    torch.manual_seed(seed)
    y = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return 2 * torch.randn(len(sizes), features)[y] + torch.randn(len(y), features), y


def learned(x, y, *tasks, **options):
    """A scholar that scales its inputs by all of `x`, and learns the rows of each task's mask."""
    scholar = Scholar(Mixture(**{"clusters": 1, "rank": 8} | options), "bayes", device="cpu")
    scholar.prepare(x, y)
    for rows in tasks or [y >= 0]:
        scholar.learn(x[rows], y[rows])
    return scholar


@pytest.mark.parametrize("shared", [0, 0.5, 1])
def test_the_mixture_recovers_a_gaussian(shared):
    torch.manual_seed(0)
    x = torch.randn(3000, 2) @ torch.randn(2, 6) + 0.2 * torch.randn(3000, 6) + 4
    scholar = tiny_scholar(Mixture(clusters=1, rank=4, shared=shared))
    scholar.learn(x, [0] * 3000)
    samples = scholar.sample(30_000)
    assert ((samples.mean(0) - x.mean(0)).abs() < 4 * x.std(0) / 30_000**0.5).all()
    torch.testing.assert_close(samples.T.cov(), x.T.cov(), atol=0.1, rtol=0.05)


def test_the_posterior_mean_weighs_prior_and_rows_by_their_precisions():
    within, between = torch.tensor([2.0, 8.0]), torch.tensor([1.0, 0.5])
    mean, centre = torch.tensor([3.0, -3.0]), torch.tensor([1.0, 1.0])
    expected = (4 * mean / within + centre / between) / (4 / within + 1 / between)
    torch.testing.assert_close(posterior_mean(mean, 4, within.diag(), centre, between.diag()), expected)


def test_borrowing_brings_a_few_shot_mean_nearer_the_truth():
    torch.manual_seed(0)
    means = torch.cat([3 * torch.randn(9, 2), torch.zeros(9, 38)], dim=1)
    y = torch.arange(8).repeat(100)
    x, few = means[y] + torch.randn(800, 40), means[8] + torch.randn(3, 40)
    errors = []
    for borrow in (False, True):
        scholar = tiny_scholar(Mixture(clusters=1, rank=0, shared=1, borrow=borrow))
        scholar.learn(x, y)
        scholar.learn(few, [8] * 3)
        errors.append((scholar.sample(2000, label=8).mean(0) - means[8]).norm())
    assert errors[1] < errors[0] / 2


def test_borrowing_widens_a_class_of_n_rows_by_one_over_n():
    torch.manual_seed(0)
    scholar = tiny_scholar(Mixture(clusters=1, rank=0, shared=1, borrow=True))
    scholar.learn(torch.randn(400, 20), torch.arange(2).repeat(200))
    scholar.learn(torch.randn(4, 20), [2] * 4)
    large, small = (scholar.sample(4000, label=label).var(0).mean() for label in (0, 2))
    assert small / large == pytest.approx((1 + 1 / 4) / (1 + 1 / 200), rel=0.03)


@pytest.mark.parametrize("rows", [3, 5, 10, 30])
def test_no_row_of_an_added_class_lies_in_the_span_of_what_it_added(rows):
    x, y = blobs(20, rows, features=300)
    x[-1] += torch.randn(300)  # an odd row would be a principal axis of its own
    parent, child = (learned(x, y, *tasks, rank=32, shared=0.5) for tasks in ([y == 0], [y == 0, y == 1]))
    (before,), (kept, added) = (each.generator.catalogue.read() for each in (parent, child))
    assert torch.equal(before[0].axes, kept[0].axes)
    assert all(tensor.shape != (300, 300) for tensor in child.generator.state_dict().values())
    deviations = child.encode(x[y == 1]).values - added[0].mean
    explained = (deviations @ torch.linalg.qr(added[0].axes.T).Q).norm(dim=1) / deviations.norm(dim=1)
    assert explained.max() < 0.92
    assert child.stored_real_samples == 0


def test_a_handful_of_distinct_rows_keeps_only_its_mean_and_one_spread():
    gaussian = summarise(torch.randn(4, 50).repeat(10, 1), rank=8, pixels=False)
    assert (len(gaussian.axes), len(gaussian.residual.unique())) == (0, 1)


def test_classes_too_small_to_hide_in_count_as_stored():
    pictures = [taught(tiny_scholar("mixture"), (0, 1), each=n).stored_real_samples for n in (1, 3, 4, 5)]
    assert pictures == [2, 6, 8, 0]
    x, y = blobs(1, 2, 3, 20)
    assert learned(x, y).stored_real_samples == 3
    x[y == 3] = x[-1].clone()
    assert learned(x, y).stored_real_samples == 4


def test_one_row_added_to_a_class_counts_as_stored_until_the_next_task():
    x, y = blobs(21, 10)
    first = torch.arange(31) == 0
    scholar = learned(x, y, ~first & (y == 0), first)
    assert scholar.stored_real_samples == 1
    scholar.learn(x[y == 1], y[y == 1])
    assert scholar.stored_real_samples == 0


@given(st.lists(st.integers(10, 30), min_size=2, max_size=4))
def test_combined_gaussians_have_the_moments_of_all_their_rows(sizes):
    x = blobs(*sizes, features=4)[0]
    whole = combine([summarise(rows, 4, pixels=False) for rows in x.split(sizes)], 4, pixels=False)
    torch.testing.assert_close(whole.mean, x.mean(0))
    torch.testing.assert_close(whole.variances, x.var(0, correction=0), rtol=0.02, atol=0)
    torch.testing.assert_close(whole.axes.T @ whole.axes, x.T.cov(correction=0), rtol=0, atol=0.08 * x.var(0).max())


def test_a_stream_of_small_updates_stays_small_and_learns_the_classes():
    x, y = blobs(200, 200, 200)
    batch = torch.randperm(600) // 20
    streamed = learned(x, y, *(batch == number for number in range(30)), clusters=2)
    assert len(streamed.generator.catalogue.sizes) <= 3 * 2
    assert streamed.generator.catalogue.sizes.sum() == 600
    assert np.mean(streamed.predict(x) == learned(x, y).predict(x)) > 0.99


def test_dropping_a_class_gives_the_mixture_that_never_saw_it():
    x, y = blobs(70, 9, 3)
    scholar, never = learned(x, y, clusters=2), learned(x, y, y != 1, clusters=2)
    scholar.drop([1])
    assert same_state(scholar.generator, never.generator)
    assert torch.equal(scholar.predict_proba(x), never.predict_proba(x))


def test_forgetting_a_class_of_a_released_scholar_drops_its_pooled_scatter(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1/pooled-vectors", tmp_path / "old")
    scholar = Scholar.load(tmp_path / "old", device="cpu")
    assert len(scholar.generator.inherited)
    scholar.forget([3])
    assert not len(scholar.generator.inherited)
    kept = torch.stack([each.variances for (each,) in scholar.generator.catalogue.read()])
    spread = scholar.generator.draw(torch.zeros(4000, dtype=torch.long)).var(0)
    torch.testing.assert_close(spread, (kept[0] + kept.mean(0)) / 2, rtol=0.15, atol=0)


def test_the_likelihood_follows_from_dense_gaussians():
    x, y = blobs(30, 12, 3)
    scholar = learned(x, y, own_axes=0.3, mean_noise=0)
    rows, gaussians = scholar.encode(x).values, [each for (each,) in scholar.generator.catalogue.read()]
    pooled = sum(each.rows * (each.axes.T @ each.axes + each.residual.diag()) for each in gaussians) / (45 - 3)
    between, centre = torch.var_mean(torch.stack([each.mean for each in gaussians]), 0, correction=0)
    units = density._units(scholar.generator.catalogue, centre).square()
    total, expected = (pooled.diag() + between) / units, []
    target = total.maximum(total.median()) * units
    pooled += 12 / (12 + density.FEW_FEATURES) * (pooled.diag() / target).mean() * target.diag()
    for each in gaussians:
        line = each.mean - centre
        covariance = pooled + 0.3 * each.axes.T @ each.axes + density.TYPICALITY * line.outer(line)
        peak = MultivariateNormal(centre, pooled).log_prob(centre)
        expected.append(-(1 + 2 * (peak - MultivariateNormal(each.mean, covariance).log_prob(rows))).sqrt())
    ratios = scholar.generator.log_likelihood(rows) / torch.stack(expected, dim=1)
    torch.testing.assert_close(ratios, ratios.mean().expand_as(ratios), rtol=2e-3, atol=0)
