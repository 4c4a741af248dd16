"""Hold-outs, and the ways to cut data into tasks."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INSTANT, digits, results, write_folders

from gr_framework.data.dataset import Split
from gr_framework.data.holdout import Subset
from gr_framework.data.stream import rotated
from gr_framework.runs.setup import set_up


def held_out(x):
    return set(Subset.whole(Split(x, np.zeros(len(x), int))).hold_out("test", by_content=True)[1].rows.tolist())


def images(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 4, 4), dtype=np.uint8)


@given(st.integers(0, 99), st.integers(50, 80))
def test_an_image_keeps_its_side_when_its_class_grows_or_is_shuffled(seed, count):
    x, order = images(100, seed), np.random.default_rng(seed).permutation(100)
    assert held_out(x[:count]) == {row for row in held_out(x) if row < count}
    assert {order[row] for row in held_out(x[order])} == held_out(x)


@given(st.integers(0, 99), st.integers(1, 12))
def test_a_small_class_keeps_most_of_its_images_and_copies_stay_together(seed, count):
    held = held_out(np.repeat(images(count, seed), 2, axis=0))
    assert (1 <= len(held) / 2 <= 0.4 * count) if count >= 5 else not held
    assert held == {row ^ 1 for row in held}


def test_equal_rows_of_a_short_table_fall_on_both_sides():
    held = held_out(np.repeat(np.eye(2), 200, axis=0))
    assert all(20 < count < 60 for count in np.bincount([row // 200 for row in held]))


def test_built_in_data_keep_their_hold_out():
    assert set_up({}).stream.sources[0].test.rows[:6].tolist() == [0, 1, 10, 15, 17, 19]


def test_a_run_says_what_it_found(scholar, no_report):
    write_folders("set/train", {"cat": 0}), write_folders("set/train", {"dog": 1}, each=3)
    write_folders("set/valid", {"cat": 0}, 2), write_folders("set/valid", {"dog": 1}, 4, "test")
    printed = scholar("train", "--data=set", *INSTANT, "--scenario=task", "--out=run")
    assert "33 training rows of 2 classes, and 6 validation rows" in printed
    assert "Classes: cat (30), dog (3)" in printed
    assert "very unequal: cat has 30" in printed
    assert "(task-IL, over all validation rows so far)" in printed
    assert "2 of the 6 validation rows" in results("run")["warnings"][0]
    assert (results("run")["scenario"], results("run")["scored_on"]) == ("task", "validation")


def test_each_source_is_a_task(scholar, refused, no_report):
    write_folders("a,1", {"cat": 0, "dog": 1})
    x, y = digits(2, 3)
    np.savez("b.npz", x_train=x, y_train=np.array(["Cat", "fox"])[y - 2])
    printed = scholar("train", "--data", "a,1", "b.npz", *INSTANT, "--out=run")
    assert "New classes: fox" in printed
    assert results("run")["task_classes"] == [["cat", "dog"], ["cat", "fox"]]
    assert [len(row) for row in results("run")["accuracy_matrix"]] == [1, 2]
    assert "finished already" in scholar("train", "--config=run/config.yaml", "--out=run")
    assert "the new data add fox" in refused("train", "--data", "a,1", "b.npz", *INSTANT, "--scenario=domain")
    assert "leave out --tasks" in refused("train", "--data", "a,1", "b.npz", "--tasks=3")
    assert "same data twice" in refused("train", "--data", "b.npz", Path("b.npz").absolute())


def test_the_data_can_name_each_rows_task(scholar, refused, no_report):
    (x, y), (test_x, test_y) = digits(0, 1, 2, 3), digits(0, 1, 2, 3, each=5, part="test")
    arrays = {"x_train": x, "y_train": y % 2, "task_train": 10 - y // 2, "x_test": test_x, "y_test": test_y % 2}
    np.savez("set.npz", **arrays, task_test=10 - test_y // 2)
    scholar("train", "--data=set.npz", "--scenario=domain", *INSTANT, "--out=run")
    assert (results("run")["classes"], len(results("run")["accuracy_matrix"])) == ([0, 1], 2)
    first = set_up({"data": "set.npz"}).stream.tasks[0]
    assert (set(y[first.train.rows]), set(test_y[first.test.rows])) == ({2, 3}, {2, 3})
    np.savez("set.npz", **arrays)
    assert "task_test" in refused("train", "--data=set.npz")


def test_a_blurry_stream_deals_out_a_share_of_each_class(scholar, refused, no_report):
    stream = set_up({"stream": "blurry", "blur": 0.2}).stream
    rows = np.concatenate([task.train.rows for task in stream.tasks])
    assert sorted(rows) == stream.sources[0].train.rows.tolist()
    zeros = [Counter(task.train.y.tolist())[0] for task in stream.tasks]
    assert zeros == [115, 7, 7, 7, 7]
    assert set(stream.tasks[1].test.y) == {2, 3}
    scholar("train", "--stream=blurry", "--tasks=2", *INSTANT, "--out=run")
    assert results("run")["task_classes"][1] == [5, 6, 7, 8, 9]
    assert "--scenario class" in refused("train", "--stream=blurry", "--scenario=task")


@pytest.mark.parametrize("turns", [1, 2])
def test_quarter_turns_are_exact(turns):
    x = torch.from_numpy(images(3))[:, None]
    assert torch.equal(rotated(x, 90 * turns), x.rot90(turns, (2, 3)))


def test_a_rotated_stream_turns_each_task_further(scholar, no_report):
    flags = "--stream=rotated", "--scenario=domain", "--tasks=2", "--degrees=360", "--generator=none"
    scholar("train", *flags, "--solver.steps=40", "--out=run")
    (upright,), (forgotten, upside_down) = results("run")["accuracy_matrix"]
    assert min(upright, upside_down) > 0.8 > forgotten


def test_a_bad_row_is_named_by_its_number_in_the_file(scholar):
    x = np.random.default_rng(0).normal(size=(100, 3))
    x[77, 1] = np.nan
    np.savez("set.npz", x_train=x, y_train=np.arange(100) % 4)
    assert "row 77" in scholar("train", "--data=set.npz", "--tasks=2", code=2)
