"""The scholar as a notebook's user meets it."""

import copy
import io
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import QUICK, SCRIPT, digits, make, taught, tiny_scholar

import gr_framework
from gr_framework import Network, Scholar, ScholarError


@pytest.fixture(scope="module")
def trained():
    return taught(tiny_scholar("mixture", ["ewc"]), (0, 1), (2,))


def test_predictions_compare_with_labels_and_stay_a_list(trained):
    x, y = digits(0, 1, 2, part="test")
    predictions = trained.predict(x)
    expected = np.array(list(predictions)) == y
    assert isinstance(predictions, list)
    assert (predictions == list(predictions)) is True
    assert (predictions != [9]) is True
    assert (predictions == y).tolist() == (y == predictions).tolist() == expected.tolist()
    assert torch.equal(torch.tensor(y) == predictions, torch.tensor(expected))
    assert torch.equal(predictions != torch.tensor(y), ~torch.tensor(expected))
    assert trained.score(x, y) == trained.score(x, y.astype(str)) == expected.mean()


def test_samples_display_and_stay_a_tensor(trained):
    samples = trained.sample(20)
    assert Image.open(io.BytesIO(samples._repr_png_())).width > 16 * 8
    torch.save(samples, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), copy.deepcopy(samples))
    assert type(samples + 1) is torch.Tensor


def test_the_repr_shows_options_and_classes(trained):
    assert all(text in repr(trained) for text in ("Mixture(clusters=2", "EWC()", "2 tasks, 3 classes: 0, 1, 2"))
    assert "nothing learned" in repr(Scholar("vae", "mlp"))
    assert gr_framework.__version__ == version("gr-framework")


def test_a_wrong_component_is_named():
    with pytest.raises(ScholarError, match="did you mean 'mixture'"):
        Scholar("mixtur", "mlp")
    with pytest.raises(ScholarError, match="the class VAE; call it"):
        Scholar(type(make("generator", "vae")), "mlp")


def test_saving_adds_to_a_scholars_own_folder_and_replaces_no_other(scholar, no_report):
    scholar("train", *QUICK, "--tasks=1", "--out=run")
    mine = taught(tiny_scholar(), (0, 1))
    mine.save("mine")
    for folder, cause in ("run", "holds a run"), ("mine", "holds another scholar"):
        with pytest.raises(ScholarError, match=cause):
            taught(tiny_scholar(seed=1), (0, 1), (2, 3)).save(folder)
    taught(tiny_scholar(), (0, 1)).save("mine")  # the same program, run again
    taught(mine, (2,)).save("mine")
    taught(Scholar.load("mine"), (3,)).save("mine")
    assert Scholar.load("mine").classes == [0, 1, 2, 3]


def test_the_tutorial_runs(scholar, no_report):
    page, names = (SCRIPT.parents[1] / "docs/tutorial.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["evaluator"].results["final_accuracy"] == names["scholar"].score(names["testing"]) > 0.9
    assert min(names["accuracy"].values()) > 0.8
    assert Path("digits-report/report.html").exists()


def test_a_users_network_gets_photographs_at_its_own_size(tmp_path):
    photographs = np.random.default_rng(0).integers(256, size=(4, 3, 240, 300), dtype=np.uint8)
    module = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten())
    for x, shape in ((photographs, (3, 240, 300)), ([tmp_path / "a.png"] * 4, (3, 224, 224))):
        Image.fromarray(photographs[0].transpose(1, 2, 0)).save(tmp_path / "a.png")
        scholar = Scholar(None, Network(module, epochs=1))
        scholar.learn(x, [0, 1, 0, 1])
        assert scholar.spec.shape == shape
