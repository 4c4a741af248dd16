import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, digits, results, write_folders

from gr_framework.reports.quality import changes_since_learned, means_by
from gr_framework.reports.run import write_run_report
from gr_framework.reports.styles import legible
from gr_framework.reports.tables import Table

RELEASED = Path(__file__).parents[1] / "stored" / "format-1" / "run"


def test_class_names_stay_text_and_legible(scholar, monkeypatch):
    x, y = digits(0, 1, 2, 3)
    names = ["<script>alert(1)</script>", r"$\frac{$ 50% a_b", "=1+1\x1b[2J", "猫"]
    np.savez("odd.npz", x_train=x, y_train=np.array(names)[y])
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", redirected := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        scholar("train", "--data=odd.npz", "--solver=mlp", *QUICK, "--tasks=4", "--scenario=task", "--out=run")
    printed, page = redirected.buffer.getvalue().decode("cp1252"), Path("run/report.html").read_text("utf-8")
    assert "\x1b" not in printed
    assert r"\u732b" in printed
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert r"\$\textbackslash{}frac\{\$ 50\% a\_b" in Path("run/tables/tasks.tex").read_text("utf-8")
    assert "'=1+1" in Path("run/tables/tasks.csv").read_text("utf-8")
    assert "#4,猫" in Path("run/figures/confusion.key.csv").read_text("utf-8")

    assert "on held-out data after 4 tasks (task-IL, mean over rows" in printed
    for file in [*Path("run/figures").glob("*.svg"), *Path("run/tables").glob("*.tex")]:
        assert "task-IL, held-out data, mean over rows" in file.read_text("utf-8")


def test_names_that_a_figure_cannot_tell_apart_are_numbered():
    shown = legible(["кот", "חתול", "Golden-Delicious", "Golden-Delight", "Granny-Smith"], 8)
    assert list(shown.values()) == ["кот", "#2", "#3", "#4", "Granny-…"]


def test_numbers_in_a_csv_stay_numbers():
    assert Table(["a", "b", "c"], [[-1, "-0.5", "-cmd"]]).to_csv().splitlines()[1] == "-1,-0.5,'-cmd"


@pytest.mark.parametrize("shown", [False, True])
def test_samples_of_own_data_are_kept_only_on_request(scholar, monkeypatch, shown):
    monkeypatch.setattr("gr_framework.reports.page.Section.figure", lambda *_: None)
    write_folders("mine", {"a": 0, "b": 1}, each=5)
    scholar("train", "--data=mine", "--solver.steps=2", *["--show-samples"] * shown, "--out=run")
    assert ("image/png" in Path("run/report.html").read_text()) == bool(list(Path("run").rglob("*.png"))) == shown


def test_a_released_run_gets_a_report(scholar):
    shutil.copytree(RELEASED, "run")
    scholar("report", "run")
    page = Path("run/report.html").read_text()
    assert "class-IL, test data, mean over rows" in page
    assert "The most confused pairs" in page
    assert "image/png" not in page  # the release kept samples of own data, too


def test_a_thousand_classes_make_a_small_page(tmp_path):
    names = [f"class {number}" for number in range(1000)]
    confusion = [[name, predicted, 1] for name in names for predicted in (name, "class 7")]
    (tmp_path / "history.json").write_text(json.dumps({"tasks": [{"confusion": confusion}]}))
    large = {
        "accuracy_matrix": [[0.5] * tasks for tasks in range(1, 201)],
        "incremental_accuracy": [0.5] * 200,
        "classes": names,
        "task_classes": np.reshape(names, (200, 5)).tolist(),
    }
    labels = {"scenario": "class", "data": "/home/me/things", "components": {}, "task_mean_accuracy": 0.5}
    write_run_report(tmp_path, results(RELEASED) | large | labels)
    page = (tmp_path / "report.html").read_text()
    assert len(page) < 300_000
    assert "10 of the 200 tasks" in page
    assert "/home/me" not in page


def test_an_easy_first_class_does_not_look_like_a_gain_with_age():
    rows = [(0, 0, 1.0), (0, 1, 1.5), (1, 0, 9.0)]
    changes = changes_since_learned([dict(zip(("condition", "age", "frechet"), row, strict=True)) for row in rows])
    assert means_by("age", changes) == {0: {"frechet": 0}, 1: {"frechet": 0.5}}
