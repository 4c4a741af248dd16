"""The metrics must be able to fail."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, digits, results
from torch.nn import functional as F
from torchvision.models.vgg import cfgs, make_layers

from generators.mixture import Mixture
from gr_framework.evaluation.judge import Judge
from gr_framework.evaluation.metrics import compare, frechet_distance, kernel_distance
from gr_framework.evaluation.perceptual import Perceptual
from gr_framework.evaluation.replay_quality import SampleScorer
from gr_framework.training.rows import Rows

CPU = torch.device("cpu")


def rows(*labels, part):
    x, y = digits(*labels, each=None, part=part)
    return Rows(torch.tensor(x)[:, None], torch.tensor(y))


@pytest.fixture(scope="module")
def perceptual():
    """A random trunk, since tests have no network. No reported score uses one."""
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        trunk = torch.nn.Module()
        trunk.features = make_layers(cfgs["D"])
        for layer in trunk.features[:-1]:
            if hasattr(layer, "weight"):
                torch.nn.init.kaiming_normal_(layer.weight)
        patch.setattr("torchvision.models.vgg16", lambda **_: trunk)  # spares the 500 MB classifier
        return Perceptual(trunk.state_dict(), CPU)


@pytest.fixture(scope="module")
def scorer(perceptual):
    train = rows(0, 1, 2, 3, part="train")
    return SampleScorer(train, rows(0, 1, 2, 3, part="test"), True, Judge(train, True, CPU, cache=False), perceptual)


@pytest.fixture(scope="module")
def floor(scorer):
    return scorer.floor(2)


def blurred(x):
    return F.avg_pool2d(x, 3, stride=1, padding=1)


def test_blur_moves_the_distances(scorer, floor):
    scores = scorer.score(2, blurred(scorer.held_out[2]))
    assert scores["frechet"] > 3 * floor["frechet"]
    assert scores["kernel"] > 3 * abs(floor["kernel"])
    assert scores["precision"] < floor["precision"] / 2
    assert scorer.drift(2, scorer.held_out[2])["lpips_drift"] == 0
    assert scorer.drift(2, blurred(scorer.held_out[2]))["lpips_drift"] > 0


def test_mode_collapse_moves_recall_and_diversity(scorer, floor):
    scores = scorer.score(2, scorer.held_out[2][:1].expand(50, -1, -1, -1))
    assert scores["recall"] == 0 < 0.7 < floor["recall"]
    assert scores["lpips_diversity"] < floor["lpips_diversity"] / 100
    assert floor["frechet"] < scores["frechet"] < float("inf")


def test_swapped_labels_move_label_accuracy_and_the_probe(scorer, floor):
    assert scorer.score(2, scorer.held_out[3])["label_accuracy"] < 0.1 < 0.9 < floor["label_accuracy"]
    scores = scorer.score_together(
        {0: scorer.held_out[0], 1: scorer.held_out[0], 2: scorer.held_out[3], 3: scorer.held_out[2]}
    )
    assert scores[2]["train_on_generated"] < 0.1
    assert scores[1]["balance"] < 0.1 < 1.8 < scores[0]["balance"]


def test_copied_training_images_are_noticed(scorer, floor):
    scores = scorer.score(2, scorer.training[2][:30] / 255)
    assert scores["lpips_nearest"] < floor["lpips_nearest"] / 100
    assert scores["nearest_training"] < floor["nearest_training"] / 100


def test_the_embedding_gives_the_packages_own_distances(perceptual):
    a, b = torch.rand(2, 3, 3, 32, 32)
    ours = (perceptual.embed(a) - perceptual.embed(b)).square().sum(1)
    torch.testing.assert_close(ours, perceptual.model(a, b, normalize=True).flatten().detach(), rtol=1e-3, atol=0)


@given(st.integers(0, 99), st.floats(-3, 3), st.floats(0.2, 3))
def test_frechet_distance_has_its_closed_form(seed, shift, scale):
    x = torch.randn(50, 4, generator=torch.Generator().manual_seed(seed))
    x -= x.mean(0)
    expected = 4 * shift**2 + (1 - scale) ** 2 * float(x.var(0).sum())
    assert frechet_distance(x, scale * x + shift) == pytest.approx(expected, abs=1e-3, rel=1e-3)


def test_distances_are_finite_on_few_or_identical_rows():
    for fake in torch.randn(50, 64), torch.ones(50, 64):
        assert torch.tensor(list(compare(torch.randn(50, 64), fake).values())).isfinite().all()
    assert kernel_distance(torch.zeros(50, 4), torch.ones(50, 4)) == pytest.approx(1 + 8 - 2)


class Noise(Mixture):
    def sample(self, conditions):
        return torch.rand(len(conditions), *self.spec.shape)


class OneClass(Mixture):
    def sample(self, conditions):
        return super().sample(torch.zeros_like(conditions))


@pytest.mark.parametrize(("generator", "vanished"), [("Noise", range(10)), ("OneClass", range(1, 10)), ("Mixture", ())])
def test_a_vanished_class_is_named(scholar, no_report, generator, vanished):
    printed = scholar("train", "--generator", f"{__name__}:{generator}", "--solver.steps=2", "--tasks=2", "--out=run")
    named = [
        label for label in range(10) if f"task 2: class {label} (of task {label // 5 + 1}) has vanished" in printed
    ]
    assert named == list(vanished)
    assert bool(results("run")["warnings"]) == bool(vanished)


class Blurred(Mixture):
    """What a VAE makes of features: each class's mean, give or take a little."""

    def sample(self, conditions):
        return torch.stack([Mixture.sample(self, conditions) for _ in range(30)]).mean(0)


@pytest.mark.parametrize(("generator", "collapsed"), [("Mixture", False), ("Blurred", True)])
def test_only_a_collapsed_generator_is_named_on_features_like_photographs(scholar, no_report, generator, collapsed):
    """Each picture is taken several times, and the test pictures on another day."""
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(4, 200)), np.repeat(range(4), 24)

    def shots(shift):
        return centres[y] + shift + random.normal(size=(24, 200)).repeat(4, 0) + random.normal(0, 0.1, (96, 200))

    np.savez("own.npz", x_train=shots(0), y_train=y, x_test=shots(random.normal(size=200)), y_test=y)
    flags = f"--generator={__name__}:{generator}", "--solver=mlp", "--solver.steps=2", "--tasks=2"
    scholar("train", "--data=own.npz", *flags, "--out=run")
    assert ["collapsed" in warning for warning in results("run")["warnings"]] == [True, True] * collapsed


def test_a_dead_loss_term_is_named(scholar, no_report):
    printed = scholar("train", *QUICK, "--addons=lwf", "--lwf.strength=0", "--tasks=2")
    assert "task 2: the loss term solver/lwf was zero throughout" in printed


def test_quality_without_weights_says_unavailable_and_changes_no_checkpoint(scholar, no_report, monkeypatch):
    monkeypatch.setattr("gr_framework.evaluation.judge.JUDGE_STEPS", 100)
    monkeypatch.setattr("gr_framework.evaluation.replay_quality.PROBE_STEPS", 2)
    scholar("train", *QUICK, "--tasks=2,1", "--out=run")
    before = {path: path.read_bytes() for path in Path("run/checkpoints").iterdir()}
    printed = scholar("quality", "run")
    quality = json.loads(Path("run/quality.json").read_text())
    assert quality["lpips"].startswith("unavailable")
    assert [(row["task"], row["class"], row["age"]) for row in quality["rows"]] == [
        (1, 0, 0),
        (1, 1, 0),
        (2, 0, 1),
        (2, 1, 1),
        (2, 2, 0),
    ]
    assert not any("lpips" in key for row in quality["rows"] for key in row)
    assert all(row["label_accuracy"] > 0.9 and row["n"] > 30 for row in quality["rows"])
    assert "real rows (floor)" in printed
    assert "real rows (floor)" in Path("run/report.html").read_text()
    assert before == {path: path.read_bytes() for path in Path("run/checkpoints").iterdir()}
