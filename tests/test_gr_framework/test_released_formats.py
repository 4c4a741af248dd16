"""Folders that a release wrote. They are never regenerated; their data are random numbers.

Those with a timm encoder are archives, since their weights are one short random pattern repeated.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import results

from gr_framework import Scholar

STORED = Path(__file__).parents[1] / "stored" / "format-1"
SCHOLARS = sorted([*(path.parent for path in STORED.glob("*/expected.npz")), *STORED.glob("*.tar.xz")])
with np.load(STORED / "noise.npz") as file:
    X, Y = file["x_train"], file["y_train"]


@pytest.fixture(params=SCHOLARS, ids=lambda path: path.name)
def stored(request, tmp_path):
    """A stored scholar's folder, and the rows that it learned."""
    (shutil.copytree if request.param.is_dir() else shutil.unpack_archive)(request.param, tmp_path / "stored")
    return tmp_path / "stored", X.reshape(len(X), -1) / 50 - 1 if "vectors" in request.param.name else X[:, None]


def test_a_stored_scholar_encodes_predicts_and_samples_as_it_did(stored, tmp_path):
    folder, x = stored
    expected = np.load(folder / "expected.npz")
    Scholar.load(folder, device="cpu").save(tmp_path / "saved-again")
    for scholar in (Scholar.load(path, device="cpu") for path in (folder, tmp_path / "saved-again")):
        np.testing.assert_allclose(scholar.predict_proba(x[::12], 2), expected["probabilities"], atol=1e-5)
        if "features" in expected:
            np.testing.assert_allclose(scholar.encode(x[::12]).values, expected["features"], atol=1e-4)
        if scholar.generator:
            np.testing.assert_allclose(scholar.sample(4), expected["samples"], atol=0.02)


def test_a_stored_scholar_goes_on_with_a_new_task(stored, scholar, no_report):
    folder, x = stored
    labels = [0, 1] if Scholar.load(folder).scenario == "domain" else [4, 5]
    np.savez("more.npz", x_train=x[:24, ..., ::-1], y_train=np.repeat(labels, 12))
    scholar("train", f"--from={folder}", "--data=more.npz", "--tasks=1", "--out=next")
    continued = Scholar.load("next")
    assert (continued.syllabus.tasks, set(continued.classes)) == (3, {0, 1, 2, 3, *labels})


def test_a_stored_run_is_reported_and_continued(scholar, no_report):
    shutil.copytree(STORED / "run", "run")
    scholar("report", "run")
    assert Path("run/report.html").stat().st_size
    np.savez("more.npz", x_train=X[Y == 0, ::-1], y_train=Y[Y == 0] + 4)
    scholar("train", "--from=run", "--data=more.npz", "--out=next")
    assert results("next")["classes"] == [0, 1, 2, 3, 4]
