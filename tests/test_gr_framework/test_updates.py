"""Going on with `--from`, and scoring only rows that were never learned."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import INSTANT, digits, results, same_scholar, write_folders

from gr_framework import Scholar
from gr_framework.runs.finished import saved_stream

STORED = Path(__file__).parents[1] / "stored" / "format-1"
CLOSED = "--solver=nearest-mean", "--generator=none"

pytestmark = pytest.mark.usefixtures("no_report")


def save(name, x, y, **more):
    np.savez(name, x_train=x, y_train=y, **more)
    return f"--data={name}"


def rows_scored(printed):
    return int(next(line for line in printed.splitlines() if line.startswith("(all)")).split()[1])


def rows_learned(run):
    return sum((Counter({each.label: each.rows}) for each in Scholar.load(run).syllabus.conditions), Counter())


@pytest.mark.parametrize("columns", [4, 64])
def test_learned_rows_are_neither_scored_nor_learned_again(scholar, refused, columns):
    x, y = np.random.default_rng(0).normal(size=(200, columns)), np.arange(200) % 2
    first, grown = save("first.npz", x[:120], y[:120]), save("grown.npz", x, y)
    assert "held-out rows were not learned" in scholar("train", first, *INSTANT, "--out=v1")
    assert rows_scored(scholar("evaluate", "v1", first)) == 120 - sum(rows_learned("v1").values())
    assert "already" in refused("train", "--from=v1", first)

    assert "learned by an earlier run" in scholar("train", "--from=v1", grown, "--out=v2")
    shutil.rmtree("v1")
    assert rows_scored(scholar("evaluate", "v2", grown)) == 200 - sum(rows_learned("v2").values()) > 20
    entries = json.loads(Path("v2/learned-rows.json").read_text())["entries"]
    assert {"keys" in entry for entry in entries} == {columns == 64}  # a short row could be guessed from its hash


def test_a_closed_form_is_scored_on_the_hold_out_and_saved_with_it(scholar, refused):
    data = save("set.npz", np.random.default_rng(0).normal(size=(80, 500)), np.arange(80) % 4)
    flags = "train", data, *CLOSED, "--tasks=2", "--out=run"
    assert "held-out rows too" in scholar(*flags)
    assert rows_learned("run") == dict.fromkeys(range(4), 20)
    assert results("run")["final_accuracy"] < 0.6  # the labels are random, though the saved scholar knows them
    assert Scholar.load("run").score("set.npz") == 1
    assert "learned every row" in refused("evaluate", "run", data)

    unbroken, matrix = Scholar.load("run"), results("run")["accuracy_matrix"]
    Path("run/results.json").unlink(), Path("run/checkpoints/task-002.json").unlink()
    assert "Resuming" in scholar(*flags)
    assert same_scholar(Scholar.load("run"), unbroken)
    assert results("run")["accuracy_matrix"] == matrix


def test_new_and_known_classes_are_listed_and_old_ones_scored(scholar):
    (x, y), (test_x, test_y) = digits(0, 1, 2), digits(0, 1, 2, each=10, part="test")
    names = np.array(["cat", "dog", "fox"])
    scholar("train", save("a.npz", x[:50], names[y[:50]]), *CLOSED, "--out=v1")
    data = save("b.npz", x[50:], np.char.title(names[y[50:]]), x_test=test_x, y_test=np.char.title(names[test_y]))
    printed = scholar("train", "--from=v1", data, "--out=v2")
    assert "New classes: Fox (30)" in printed
    assert "Known classes, which these rows add to: dog (10)" in printed
    assert results("v2")["classes"] == ["cat", "dog", "Fox"]
    assert results("v2")["old_accuracy"] == Scholar.load("v2").score(test_x[:20], names[test_y[:20]])


def test_task_il_scores_no_class_with_another_tasks_head(scholar):
    (x, y), (test_x, test_y) = digits(0, 1, 2, 3), digits(0, 1, 2, 3, each=10, part="test")
    scholar("train", save("a.npz", x[:60], y[:60]), *CLOSED, "--scenario=task", "--out=v1")
    data = save("b.npz", x[60:], y[60:], x_test=test_x, y_test=test_y)
    assert "not scored in task-IL" in scholar("train", "--from=v1", data, "--out=v2")
    assert results("v2")["final_accuracy"] == Scholar.load("v2").score(test_x[20:], test_y[20:], task=2)


def test_a_relabelled_class_takes_its_new_label(scholar):
    x, y = digits(0, 1)
    scholar("train", save("a.npz", x, np.array(["hat", "bag"])[y]), *CLOSED, "--out=v1")
    printed = scholar("train", "--from=v1", save("some.npz", x[:4], ["shoes"] * 4), "--out=some")
    assert "4 rows that were learned as hat are now shoes, but hat keeps" in printed
    assert "Forgetting hat" in scholar("train", "--from=v1", save("most.npz", x[:25], ["shoes"] * 25), "--out=most")
    assert rows_learned("most") == {"bag": 30, "shoes": 25}
    scholar("train", "--from=v1", save("swapped.npz", x, np.array(["bag", "hat"])[y]), "--out=swapped")
    assert Scholar.load("swapped").predict(x[[0, 30]]) == ["bag", "hat"]

    test_x, test_y = digits(0, 1, each=10, part="test")
    printed = scholar("evaluate", "most", save("test.npz", test_x, np.array(["shoes", "shoes"])[test_y]))
    assert "class-IL" in printed
    assert printed.splitlines()[-1].split() == ["shoes", "bag", "10", "50.0%"]  # the most confused pair


def test_a_row_unlike_any_class_has_no_label(scholar, refused):
    random = np.random.default_rng(0)
    centres, y = 4 * random.normal(size=(4, 16)), np.arange(3000) % 3  # enough rows to place a 5% tail
    data = save("set.npz", centres[y] + random.normal(size=(3000, 16)), y)
    scholar("train", data, "--solver=bayes", "--out=run")
    np.savez("new.npz", x=centres[np.r_[y, [3] * 50]] + random.normal(size=(3050, 16)))
    for flag, share in (("--unknown", 0.05), ("--false-alarms=30%", 0.3)):
        scholar("predict", "run", "new.npz", flag, "--csv=labels.csv")
        rows = list(csv.DictReader(Path("labels.csv").read_text().splitlines()))
        unlabelled = np.array([not row["label"] for row in rows])
        assert unlabelled[:3000].mean() == pytest.approx(share, rel=0.7)
        assert min(float(row["novelty"]) for row in rows[3000:]) > 0.95
        assert unlabelled[3000:].all()
    scholar("train", data, *INSTANT, "--out=other")
    assert "cannot tell unknown" in refused("predict", "other", "new.npz", "--unknown")


def test_samples_of_own_data_are_saved_only_on_request(scholar):
    data = f"--data={write_folders('set', {'a': 0, 'b': 1}, each=3)}"
    scholar("train", data, *INSTANT, "--out=private")
    scholar("train", data, *INSTANT, "--show-samples", "--out=shown")
    assert [path.as_posix() for path in Path().glob("*/samples/*")] == ["shown/samples/task-001.png"]


def test_a_run_of_format_1_keeps_its_hold_out_and_resumes(scholar, refused):
    shutil.copytree(STORED / "run", "run"), shutil.copy(STORED / "noise.npz", ".")
    flags = "train", "--data=noise.npz", "--preset=vectors", "--tasks=2", "--out=run"
    assert "finished already" in scholar(*flags)
    assert "mlp.steps=20, not 21" in refused(*flags, "--solver.steps=21")
    with np.load("noise.npz") as arrays:
        save("no-test.npz", arrays["x_train"], arrays["y_train"])
    assert saved_stream(Path("run"), "no-test.npz").sources[0].test.rows.tolist() == [3, 11, 15, 16, 30, 35, 42, 45]
    assert "already" in scholar("train", "--from=run", "--data=noise.npz", code=2)

    Path("run/results.json").unlink(), Path("run/checkpoints/task-002.json").unlink()
    assert "1 of 2 tasks" in refused("evaluate", "run", "--data=noise.npz")
    assert "Resuming" in scholar(*flags)
    assert "finished already" in scholar(*flags)
