"""Guided replay, and the loss on features."""

import pytest
import torch
from support import Spy, digits, make, taught, tiny_scholar
from torch.nn import functional as F

from generators.textures import Textures, class_gaps
from gr_framework import Addon, Replay, ScholarError, seeded


class Confusion(Addon):
    """Notes how likely the solver finds a new class for each old sample, and leaves the solver as it is."""

    def loss(self, step):
        old = step.output.logits[step.batch.old].detach()
        self.seen = [*getattr(self, "seen", []), *old.softmax(1)[:, 2:].sum(1).tolist()]
        return {}


@pytest.mark.parametrize(("generator", "guidance"), [("mixture", {"candidates": 8}), ("diffusion", {"steer": 0.3})])
def test_guided_samples_are_more_confusable(generator, guidance):
    generator, means = make("generator", generator, match_tones=False), []
    for settings in {}, guidance:
        solver = make("solver", "mlp", steps=30, first_lr=1e-2, lr=1e-12)
        scholar = taught(tiny_scholar(generator, [Confusion()], solver, replay=Replay(**settings)), (0, 1), (2, 3))
        means.append(torch.tensor(scholar.addons[0].seen).mean())
    assert means[1] > 1.1 * means[0]


def test_guidance_that_cannot_work_is_refused():
    with pytest.raises(ScholarError, match="needs --generator diffusion"):
        tiny_scholar("vae", replay=Replay(steer=0.1))
    with pytest.raises(ScholarError, match="needs class-IL"):
        tiny_scholar("vae", replay=Replay(candidates=2), scenario="task")
    with pytest.raises(ScholarError, match="divisor of 50"):
        Replay.parse({"candidates": 2, "refresh": 7})


def test_textures_mind_blur_more_than_position():
    with seeded("textures"):
        x = torch.rand(16, 3, 32, 32)
        textures = Textures(x)
    shifted, blurred = x.roll(2, 3), F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
    assert (shifted - x).norm() > (blurred - x).norm()
    assert textures(shifted).mean().item() == pytest.approx(textures(x).mean().item(), rel=0.1)
    assert textures(blurred).mean() < 0.3 * textures(x).mean()


def test_gaps_are_between_class_means():
    real, fake = torch.tensor([[0.0], [4.0], [1.0]]), torch.tensor([[3.0], [1.0], [4.0]])
    assert class_gaps(real, fake, torch.tensor([0, 0, 1])).tolist() == [0, 0, 9]


@pytest.mark.parametrize("name", ["vae", "gan"])
def test_the_loss_on_features_falls_and_leaves_nothing_behind(name):
    quick = {"steps": 100, "lr": 1e-2} | ({"critic_steps": 1, "loss": "minimax"} if name == "gan" else {})
    scholar, spy = tiny_scholar(make("generator", name, feature_loss=30, **quick)), Spy()
    scholar.learn(*digits(0, 1), spy)
    first, second = (losses["features"] for losses in spy.losses["generator"])
    assert second < 0.8 * first
    plain = taught(tiny_scholar(name), (0, 1))
    assert scholar.generator.state_dict().keys() == plain.generator.state_dict().keys()
    with pytest.raises(ScholarError, match="feature_loss=0"):
        tiny_scholar(make("generator", name, feature_loss=1)).learn(torch.eye(4), [0, 0, 1, 1])
