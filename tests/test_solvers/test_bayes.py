import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support import digits, results, taught
from torch.distributions import Normal

from generators.mixture import Mixture
from gr_framework import Generator, Scholar, ScholarError, check_solver
from solvers.bayes import Bayes


def bayes(generator=None, **settings):
    return Scholar(generator or Mixture(clusters=2, rank=16, match_tones=False), "bayes", device="cpu", **settings)


class Spheres(Generator):
    """Unit Gaussians: a generator with a likelihood and no measure of strangeness."""

    def build(self, spec):
        self.register_buffer("means", torch.empty(0, spec.size))

    def fit(self, lesson):
        self.means = torch.cat([self.means, *(lesson.rows.x[rows].mean(0)[None] for rows in lesson.rows.groups())])

    def sample(self, conditions):
        return torch.normal(self.means[conditions], 1)

    def log_likelihood(self, x):
        return Normal(self.means, 1).log_prob(x[:, None]).sum(2)


def test_it_conforms():
    check_solver(Bayes(), [(1, 8, 8), (12,), (1,)])


def test_any_order_and_any_split_give_the_same_probabilities():
    x, y = digits(0, 1, 2, 3, each=70)
    whole, shuffled = bayes(), np.random.default_rng(0).permutation(len(x))
    whole.learn(x[shuffled], y[shuffled])
    singly = taught(bayes(), (2,), (0,), (3,), (1,), each=70)
    unseen = digits(*range(10), part="test")[0]
    columns = np.argsort(singly.classes)
    torch.testing.assert_close(singly.predict_proba(unseen)[:, columns], whole.predict_proba(unseen), atol=1e-4, rtol=0)


@pytest.mark.parametrize("each", [1, 5, 100])
def test_it_keeps_up_with_logistic_regression_and_its_probabilities_are_near_its_accuracy(each):
    scholar = taught(bayes(), range(10), each=each)
    (seen, labels), (x, y) = digits(*range(10), each=each), digits(*range(10), each=None, part="test")
    linear = LogisticRegression().fit(seen.reshape(-1, 64) / 255, labels).score(x.reshape(-1, 64) / 255, y)
    assert scholar.score(x, y) > linear - 0.03
    assert float(scholar.predict_proba(x).amax(1).mean()) == pytest.approx(scholar.score(x, y), abs=0.1)
    assert scholar.novelty(x).isfinite().all()


@pytest.mark.parametrize("tasks", [1, 4])
def test_novelty_raises_the_stated_share_of_false_alarms_and_finds_new_classes(tasks):
    torch.manual_seed(0)
    y = torch.arange(16).repeat(200)
    x, seen = torch.randn(16, 40)[y] + 0.5 * torch.randn(len(y), 40), torch.arange(len(y)) < 16 * 40
    scholar = bayes()
    for classes in torch.arange(12).chunk(tasks):
        scholar.learn(x[seen & torch.isin(y, classes)], y[seen & torch.isin(y, classes)])
    assert 0.015 < (scholar.novelty(x[~seen & (y < 12)]) > 0.95).float().mean() < 0.1
    assert (scholar.novelty(x[y >= 12]) > 0.95).float().mean() > 0.9


def test_bursts_of_near_copies_do_not_make_every_new_row_look_strange():
    torch.manual_seed(0)
    means, y = torch.randn(10, 200), torch.arange(10).repeat(8)
    scenes = means[y] + 0.5 * torch.randn(80, 200)
    scholar = bayes(Mixture(clusters=1, rank=32))
    scholar.learn(scenes.repeat(4, 1) + 0.1 * torch.randn(320, 200), y.repeat(4))
    assert (scholar.novelty(means[y] + 0.5 * torch.randn(80, 200)) > 0.95).float().mean() < 0.15
    assert (scholar.novelty(torch.randn(80, 200)) > 0.95).all()


def test_any_likelihood_gives_bayes_rule_with_a_returning_class_as_a_mixture():
    torch.manual_seed(0)
    x, scholar = torch.randn(60, 3), bayes(Spheres())
    scholar.learn(x[:40], [0, 1] * 20)
    scholar.learn(x[40:] + 2, [0] * 20)
    first, second, returned = scholar.generator.log_likelihood(scholar.encode(x).values).exp().T
    expected = torch.stack([(first + returned) / 2, second], dim=1)
    torch.testing.assert_close(scholar.predict_proba(x), expected / expected.sum(1, keepdim=True))
    assert scholar.novelty(x + 9).min() > 0.99


@pytest.mark.parametrize("scenario", ["task", "domain"])
def test_the_other_scenarios(scenario):
    scholar = bayes(scenario=scenario)
    for labels in ((0, 1), (2, 3)):
        x, y = digits(*labels, each=100)
        scholar.learn(x, y % 2)
    x, y = digits(0, 1, part="test")
    assert scholar.score(x, y, task=1) > 0.9


def test_a_generator_without_a_likelihood_is_refused():
    with pytest.raises(ScholarError, match="--generator mixture"):
        bayes("gan")


def test_vectors_get_it_by_default_and_it_is_exported_with_its_novelty(scholar, no_report):
    import onnxruntime

    x, y = digits(0, 1, 2, each=None)
    x = x.reshape(len(x), -1).astype(np.float32)
    np.savez("rows.npz", x_train=x, y_train=y)
    scholar("train", "--data=rows.npz", "--out=run")
    assert "bayes" in results("run")["components"]["solver"]
    scholar("export", "run", "--out=model.onnx")
    probabilities, novelty = onnxruntime.InferenceSession("model.onnx").run(None, {"input": x[::40]})
    np.testing.assert_allclose(probabilities, Scholar.load("run").predict_proba(x[::40]), atol=1e-3)
    np.testing.assert_allclose(novelty, Scholar.load("run").novelty(x[::40]), atol=1e-3)
