"""Folders that a release wrote. They are never regenerated; their data are random numbers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import results

from gr_framework import Scholar
from gr_framework.runs.folder import default_folder
from gr_framework.runs.setup import set_up

STORED = Path(__file__).parents[1] / "stored" / "format-1"
with np.load(STORED / "noise.npz") as file:
    X, Y = file["x_train"], file["y_train"]


@pytest.mark.parametrize("name", sorted(path.parent.name for path in STORED.glob("*/expected.npz")))
def test_a_stored_scholar_predicts_and_samples_as_it_did_and_learns_on(name):
    scholar, expected = Scholar.load(STORED / name, device="cpu"), np.load(STORED / name / "expected.npz")
    np.testing.assert_allclose(scholar.predict_proba(X[::12], 2), expected["probabilities"], atol=1e-5)
    if scholar.generator:
        np.testing.assert_allclose(scholar.sample(4), expected["samples"], atol=0.02)
    scholar.learn(X[Y < 2], Y[Y < 2] + 4)
    assert scholar.syllabus.tasks == 3


def test_a_stored_run_is_reported_and_continued(scholar, no_report):
    shutil.copytree(STORED / "run", "run")
    scholar("report", "run")
    assert Path("run/report.html").stat().st_size
    np.savez("more.npz", x_train=X[Y == 0], y_train=Y[Y == 0] + 4)
    scholar("train", "--from=run", "--data=more.npz", "--out=next")
    assert results("next")["classes"] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ({"generator": "mixture"}, "digits-mixture-4dd297b5"),
        ({"generator": "none", "addons": "hat", "scenario": "task"}, "digits-none-hat-8718f32e"),
        ({"encoder": "timm"}, "digits-vae-c0f7a46f"),
    ],
)
def test_the_same_command_finds_the_folder_that_a_release_named(flags, name):
    assert default_folder(set_up(flags)).name == name


def test_a_new_switch_that_is_on_names_another_folder():
    flags = {"generator": "none", "addons": "hat", "scenario": "task"}
    assert default_folder(set_up(flags | {"hat.renew": True})) != default_folder(set_up(flags))
