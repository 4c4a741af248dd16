import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import GENERATORS, QUICK, SCRIPT, Spy, digits, make, results, taught, tiny_scholar

from generators.gan import gradient_penalty
from generators.mixture import Mixture
from generators.vae import VAE, BernoulliError
from gr_framework import DataSpec, Replay, ScholarError, check_generator
from gr_framework.components.tones import Tones

VARIANTS = [
    *((name, {}) for name in GENERATORS),
    ("vae", {"network": "conv", "channels": 2}),
    ("vae", {"feature_loss": 1, "steps": 1}),
    ("vae", {"conditional": False}),
    ("vae", {"keep": "retrain"}),
    ("gan", {"network": "conv", "channels": 2, "keep": "retrain"}),
    ("gan", {"conditional": False, "loss": "minimax"}),
    ("diffusion", {"denoiser": "unet", "channels": (8, 8), "steps": 1, "sampling_steps": 1, "match_tones": False}),
    ("diffusion", {"sampler": "dpm-solver", "guidance": 2, "keep": "retrain", "match_tones": False}),
    ("diffusion", {"conditional": False}),
    ("mixture", {"shared": 0.5}),
]
LEARNERS = {
    "vae": {"hidden": 64, "steps": 150, "batch_size": 32, "lr": 1e-2},
    "gan": {"hidden": 64, "critic_hidden": 64, "latent": 8, "steps": 250, "batch_size": 32, "lr": 4e-3},
    "diffusion": {"width": 64, "steps": 150, "batch_size": 32, "lr": 5e-3, "distill_pool": 128, "sampling_steps": 5},
    "mixture": {},
    "private-mixture": {},
}


def recognised(scholar, labels):
    """For each class, the share of its samples whose nearest real image is of that class."""
    x, y = digits(*labels, each=None)
    real = torch.tensor(x).flatten(1) / 255
    return [np.mean(y[torch.cdist(scholar.sample(100, label).flatten(1), real).argmin(1)] == label) for label in labels]


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_built_ins_conform(name, options):
    slow_on_large_rows = "shared" in options or name == "private-mixture"
    check_generator(make("generator", name, **options), *([[(1, 8, 8), (12,)]] if slow_on_large_rows else []))


class Forgetful(Mixture):
    """Keeps state outside its buffers."""

    offset = 0

    def fit(self, lesson):
        super().fit(lesson)
        self.offset = 0.1

    def sample(self, conditions):
        return super().sample(conditions) + self.offset


def test_conformance_can_fail():
    with pytest.raises(AssertionError, match="after save and load"):
        check_generator(Forgetful(), [(12,)])


@pytest.mark.parametrize("scenario", ["class", "domain", "task"])
@pytest.mark.parametrize("name", GENERATORS)
def test_every_generator_replays_in_every_scenario(name, scenario):
    scholar, spy = taught(tiny_scholar(name, scenario=scenario, replay=Replay(symmetry=0.5)), (0, 1)), Spy()
    x, y = digits(2, 3)
    scholar.learn(x, y % 2 if scenario == "domain" else y, spy)
    assert spy.mix["generated_old"] == 8
    assert spy.losses["solver"][-1]["replay"] > 0


@pytest.mark.parametrize("name", [name for name in GENERATORS if name != "inversion"])  # which sees no real row
def test_old_and_new_classes_are_recognisable(name):
    scholar = taught(tiny_scholar(make("generator", name, **LEARNERS[name])), (0, 1), (2, 3), each=None)
    assert min(recognised(scholar, (0, 1, 2, 3))) > 0.8


@pytest.mark.parametrize("weight", [0.5, 0])
def test_retraining_gives_old_classes_their_share(weight):
    generator = make("generator", "vae", conditional=False, **LEARNERS["vae"])
    scholar = taught(tiny_scholar(generator, replay=Replay(weight=weight)), (0, 1), (2, 3))
    x, y = digits(0, 1, 2, 3, each=None)
    nearest = torch.cdist(scholar.sample(400).flatten(1), torch.tensor(x).flatten(1) / 255).argmin(1)
    assert np.mean(y[nearest] < 2) == pytest.approx(weight, abs=0.15)


def test_averaged_weights_are_as_good_as_raw_ones_after_a_short_run():
    generators = (make("generator", "diffusion", **LEARNERS["diffusion"], average=decay) for decay in (0, 0.9999))
    raw, averaged = (recognised(taught(tiny_scholar(g), (0, 1), (2, 3), each=None), (0, 1, 2, 3)) for g in generators)
    assert all(with_average >= without - 0.05 for with_average, without in zip(averaged, raw, strict=True))


@pytest.mark.parametrize(("norm", "expected"), [(1, 0), (3, 4), (0, 1)])
def test_gradient_penalty_of_a_linear_critic(norm, expected):
    weights = (norm * torch.nn.functional.normalize(torch.randn(12), dim=0)).requires_grad_()
    penalty = gradient_penalty(lambda x: x.flatten(1) @ weights, *torch.rand(2, 5, 1, 3, 4))
    torch.testing.assert_close(penalty, torch.full((5,), float(expected)), atol=1e-5, rtol=0)
    assert torch.autograd.grad(penalty.sum(), weights)[0].isfinite().all()


def test_the_vae_has_the_closed_form_kl():
    vae, x, conditions = VAE(conditional=False, hidden=8, latent=3), torch.rand(5, 6), torch.zeros(5, dtype=torch.long)
    vae.set_up(DataSpec((6,), pixels=False))
    mean, log_variance = vae.encoder(x, conditions).chunk(2, 1)
    posterior, prior = torch.distributions.Normal(mean, (log_variance / 2).exp()), torch.distributions.Normal(0, 1)
    torch.testing.assert_close(
        6 * vae.loss(x, conditions)["kl"], torch.distributions.kl_divergence(posterior, prior).sum(1)
    )


def test_tone_matching_undoes_a_loss_of_contrast():
    real, tones = torch.tensor(digits(3)[0])[:, None], Tones()
    washed_out = 0.3 + real / 255 * 0.4
    tones.add_condition(real)
    tones.calibrate(washed_out[None])
    torch.testing.assert_close(tones(washed_out, torch.zeros(30, dtype=torch.long)), real / 255)


@pytest.mark.parametrize(
    ("name", "options", "fix"),
    [("vae", {"network": "conv"}, "network=mlp"), ("diffusion", {"denoiser": "unet"}, "denoiser=light")],
)
def test_a_shape_that_cannot_be_taken_is_refused_with_the_fix(name, options, fix):
    with pytest.raises(ScholarError, match=fix):
        tiny_scholar(make("generator", name, **options)).learn(torch.randn(9, 5), [0] * 9)


def test_the_documented_plug_ins_work_from_the_users_folder(scholar, refused, no_report, monkeypatch):
    page = (SCRIPT.parents[1] / "docs/plugins.md").read_text()
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.S):
        Path(name).write_text(code)
    flags = [
        "--generator",
        "my_generator:Autoencoder",
        "--addons",
        "my_addon:SmallLogits",
        "--solver.steps=60",
        "--tasks=2",
    ]
    assert "did you mean 'autoencoder.latent'" in refused("train", *flags, "--autoencoder.latnt=4")
    assert "smalllogits.strength=x" in refused("train", *flags, "--smalllogits.strength=x")
    scholar("train", *flags, "--generator.steps=150", "--out", "run")
    assert results("run")["accuracy_matrix"][-1][0] > 0.7
    assert "--trust-code" in refused("sample", "run")
    scholar("sample", "run", "--trust-code")
    scholar("train", *QUICK, "--tasks=2", "--addons=my_anchors:Anchors", "--out=anchored")
    assert results("anchored")["stored_real_samples"] == 100
    monkeypatch.syspath_prepend(".")
    exec(re.findall(r"```python\n(from gr_framework import check_.*?)```", page, re.S)[0])


def test_an_entry_point_is_found_and_a_shadowing_file_is_named(tmp_path):
    (tmp_path / "theirs-1.dist-info").mkdir()
    (tmp_path / "theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    (tmp_path / "theirs-1.dist-info/entry_points.txt").write_text(
        "[gr_framework.generators]\ntheirs = generators.vae:VAE\n"
    )
    (tmp_path / "generators.py").touch()
    command = [sys.executable, "-m", "gr_framework", "train", "--generator", "theirs"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "cannot load 'generators.vae:VAE'" in done.stderr
    assert "generators.py shadows" in done.stderr


def test_list_and_sample(scholar, refused, no_report):
    assert all(name in scholar("list") for name in ("diffusion", "dgr-paper", "topic"))
    assert re.search(r"--gan.loss +wgan-gp +wgan-gp, minimax", scholar("list", "gan"))
    scholar("train", *QUICK, "--out", "run")
    scholar("sample", "run", "-n", 3, "--label", 7, "--out", "sevens.npz")
    with np.load("sevens.npz") as drawn:
        assert drawn["x"].shape == (3, 1, 8, 8)
    assert ".png or .npz" in refused("sample", "run", "--out", "x.txt")


def test_the_vaes_pixel_error_is_binary_cross_entropy():
    logits, x = (8 * torch.randn(5, 9)).requires_grad_(), torch.rand(5, 9)
    ours = BernoulliError.apply(logits, x)
    theirs = torch.nn.functional.binary_cross_entropy_with_logits(logits, x, reduction="none").sum(1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(error @ x[:, 0], logits) for error in (ours, theirs)))
