from pathlib import Path

import numpy as np
import pytest
import torch
from support import digits, make, results, taught, tiny_scholar

from gr_framework import Privacy, Scholar, ScholarError, check_encoder, train
from gr_framework.scholar import encoding
from solvers.encoders.timm import Timm


def members(**patches):
    return [make("encoder", "patches", **patches), make("encoder", "trained", steps=2, channels=(4,))]


def test_joined_features_are_those_that_each_encoder_gives_alone():
    x = digits(5, each=4)[0]
    *alone, both = (taught(tiny_scholar(encoder=each), (0, 1)).encode(x).values for each in (*members(), members()))
    assert torch.equal(both, torch.cat(alone, dim=1))


def test_a_pretrained_model_is_joined_to_features_of_thumbnails(hub):
    encoders = [Timm(model="test_vit", size=48, blocks=0), make("encoder", "patches")]
    check_encoder(encoders, [(3, 20, 40)])
    scholar = taught(tiny_scholar(encoder=encoders), (0, 1), each=4)
    assert scholar.spec.shape == (3, 48, 48)
    assert scholar.encode(torch.rand(2, 3, 70, 90)).values.shape == (2, 64 + 24)


def test_a_joined_run_is_saved_continued_and_exported(scholar, refused, no_report):
    for name, labels in (("first", (0, 1)), ("more", (2,))):
        np.savez(f"{name}.npz", **dict(zip(("x_train", "y_train"), digits(*labels), strict=True)))
    train("v1", data="first.npz", encoder=members(), solver="nearest-mean", generator="none")
    scholar("train", "--from=v1", "--data=more.npz", "--out=v2")
    assert results("v2")["components"]["encoder"] == ["patches", "trained"]
    assert Scholar.load("v2").score(*digits(0, 1, 2, part="test")) > 0.8
    assert "cannot change encoder1.shift" in refused("train", "--from=v1", "--data=more.npz", "--trained.shift=1")
    scholar("export", "v2", "--out=model.onnx")
    assert Path("model.onnx").stat().st_size


def test_the_cache_tells_members_options_apart(monkeypatch):
    x, keys = digits(5, each=2)[0], []
    monkeypatch.setattr(encoding, "cached", lambda key, compute: keys.append(key) or compute())
    scholar = taught(tiny_scholar(encoder=members()), (0, 1))
    for threshold in (0.1, 0.1, 0.2):
        patches = scholar.parts["encoder"]
        patches.config = patches.config.model_copy(update={"threshold": threshold})
        scholar.encode(x, cache=True)
    assert keys[0] == keys[1] != keys[2]


def test_a_fitted_member_bars_what_it_would_bar_alone():
    with pytest.raises(ScholarError, match="encoder patches would be fitted"):
        Scholar("mixture", "bayes", encoder="timm,patches", privacy=Privacy(epsilon=1))
    with pytest.raises(ScholarError, match="encoder patches was fitted"):
        taught(tiny_scholar("mixture", solver="bayes", encoder=members()), (0, 1)).forget(0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--encoder=patches,trained", "--encoder.flip=true"], "name the encoder, as in trained.flip"),
        (["--encoder=patches,patches"], "in use twice"),
        (["--encoder=patches,trianed"], "trained"),
    ],
)
def test_unclear_encoders_are_refused(flags, message, refused):
    assert message in refused("train", *flags)
