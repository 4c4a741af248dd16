"""Slips that users make, which must not pass in silence or cost them anything."""

from pathlib import Path

import numpy as np
import pytest
from support import results, write_folders

from gr_framework import Scholar, ScholarError
from gr_framework.data.sources import read_dataset

Y = np.arange(3).repeat(20)
X = np.random.default_rng(0).normal(size=(60, 4)) + 6 * np.eye(4)[Y]
NAMES = np.array(["cat", "dog", "bird"])


class Frame:
    """As much of a data frame as the scholar uses."""

    def __init__(self, values, columns):
        self.values, self.columns = values, list(columns)

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __getitem__(self, names):
        return Frame(self.values[:, [self.columns.index(name) for name in names]], names)


@pytest.fixture
def run(scholar, no_report):
    np.savez("pets.npz", x_train=X, y_train=NAMES[Y], x=X[:3])
    scholar("train", "--data=pets.npz", "--out=run")
    return "run"


def test_predictions_replace_earlier_ones_but_not_the_users_table(scholar, refused, run):
    Path("labels.csv").write_text(table := "path,label,notes\na.jpg,cat,blurred\n")
    assert "would be lost" in refused("predict", run, "pets.npz", "--csv=labels.csv")
    assert Path("labels.csv").read_text() == table
    for flags in [], ["--unknown"], []:
        assert "Wrote 3 labels" in scholar("predict", run, "pets.npz", "--csv=predictions.csv", *flags)


def test_python_does_not_save_into_a_run(run):
    loaded = Scholar.load(run)
    loaded.learn(X[:20] - 3, ["fish"] * 20)
    with pytest.raises(ScholarError, match="holds a run"):
        loaded.save(run)


def test_a_repeated_data_flag_drops_nothing(scholar, refused, no_report):
    for name, rows in ("a", Y < 2), ("b", Y == 2):
        np.savez(name, x_train=X[rows], y_train=Y[rows])
    scholar("train", "--data=a.npz", "--data", "b.npz", "--out=run")
    assert results("run")["task_classes"] == [[0, 1], [2]]
    assert "one --data" in refused("evaluate", "run", "--data=a.npz", "--data", "b.npz")


def test_an_npz_may_have_a_validation_split_or_only_a_test_split(scholar, run):
    np.savez("val.npz", x_train=X[::2], y_train=Y[::2], x_val=X[1::2], y_val=Y[1::2], label_names=NAMES)
    assert "label_names left out" in scholar("train", "--data=val.npz", "--out=val")
    assert results("val")["scored_on"] == "validation"
    np.savez("test.npz", x_test=X + 0.1, y_test=Y, class_names=NAMES)
    assert "100.0%" in scholar("evaluate", run, "--data=test.npz")


def test_names_that_may_count_from_one_are_spelled_out(scholar, no_report):
    np.savez("some.npz", x_train=X[20:], y_train=Y[20:], class_names=NAMES)
    assert "the label 1 is 'dog'" in scholar("train", "--data=some.npz", "--out=run")


@pytest.mark.parametrize("gap", ["", " ", "nan"])
def test_a_missing_label_is_not_a_class(gap):
    with pytest.raises(ScholarError, match=r"missing label.* row 2"):
        Scholar.from_preset("vectors").learn(X[:3], ["cat", "dog", gap])


def test_whole_numbers_in_a_table_may_have_decimals(tmp_path):
    write_folders(tmp_path, {"a": 0}, each=3)
    (tmp_path / "labels.csv").write_text("path,label\na/0.png,1\na/1.png,1.0\na/2.png,10.00\n")
    assert read_dataset(str(tmp_path / "labels.csv")).classes == ["1", "10"]


def test_a_data_frames_columns_are_matched_by_name(tmp_path):
    frame, scholar = Frame(X, "abcd"), Scholar.from_preset("vectors")
    scholar.learn(frame, Y)
    scholar.save(tmp_path)
    assert Scholar.load(tmp_path).score(frame["dcba"], Y) == 1
    assert scholar.predict(frame["badc"]) == scholar.predict(X)
    with pytest.raises(ScholarError, match="d, e"):
        scholar.predict(Frame(X, "abce"))


def test_labels_that_look_amiss_are_named(capsys):
    scholar = Scholar.from_preset("vectors")
    scholar.learn(X, NAMES[Y])
    scholar.score(X[:2], ["cat", "car"])
    assert "has not learned them: car" in capsys.readouterr().err
    scholar.learn(X[:20] - 3, ["Cat"] * 20)
    assert "letter case" in capsys.readouterr().err
