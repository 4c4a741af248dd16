"""Forget, rename and merge, against the scholar that was trained directly."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import accuracy_on, digits, make, results, same_scholar, same_state, taught, tiny_scholar, write_folders

from gr_framework import Encoder, Scholar, ScholarError
from gr_framework.data.inputs import DataSpec

CLOSED_FORM = ("--generator=mixture", "--solver=bayes")
UNITS = np.geomspace(0.1, 100, 64, dtype=np.float32)


class Flat(Encoder):
    def build(self, spec):
        return DataSpec((spec.size,), pixels=False)

    def forward(self, x):
        return x.flatten(1)


def rows(kind, *labels, **options):
    x, y = digits(*labels, **options)
    return x.reshape(len(x), -1) * UNITS + 5 if kind == "vectors" else x, y


def direct(kind, *tasks, solver="bayes"):
    mixture = make("generator", "mixture", rows_per_cluster=10, shared=0.3)
    scholar = tiny_scholar(mixture, solver=solver, encoder=Flat() if kind == "features" else None)
    for labels in tasks:
        scholar.learn(*rows(kind, *labels))
    return scholar


def assert_agree(kind, edited, expected):
    x = rows(kind, *range(10), part="test")[0]
    assert edited.classes == expected.classes
    torch.testing.assert_close(edited.predict_proba(x), expected.predict_proba(x), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("kind", "solver"), [("features", "bayes"), ("pixels", "bayes"), ("vectors", "bayes"), ("pixels", "nearest-mean")]
)
def test_edits_give_the_scholar_that_was_trained_directly(kind, solver):
    scholar, other = direct(kind, (0, 1), solver=solver), direct(kind, (2, 3, 4), solver=solver)
    assert scholar.merge(other)
    assert_agree(kind, scholar, direct(kind, (0, 1, 2, 3, 4), solver=solver))
    assert other.classes == [2, 3, 4]
    assert scholar.forget([0, 3])
    assert_agree(kind, scholar, direct(kind, (1,), (2, 4), solver=solver))


@pytest.mark.parametrize("kind", ["pixels", "vectors"])
def test_no_tensor_depends_on_the_rows_of_a_forgotten_class(kind):
    scholars = [direct(kind, (secret, 5, 6)) for secret in (0, 1)]
    for secret, scholar in enumerate(scholars):
        scholar.forget(secret)
    for role in ("encoder", "generator"):
        first, second = (scholar.parts[role].state_dict() for scholar in scholars)
        for key in first:
            torch.testing.assert_close(first[key], second[key], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("solver", ["bayes", "nearest-mean"])
def test_a_class_is_pooled_by_its_rows_in_a_merge_and_in_a_rename(solver, capsys):
    x, y = digits(0, 1, 2)
    merged, other, renamed, expected = (direct("pixels", solver=solver) for _ in range(4))
    for scholar, labels in ((merged, y[:45]), (expected, y[:45]), (renamed, y[:45])):
        scholar.learn(x[:45], labels)
    other.learn(x[45:], y[45:])
    expected.learn(x[45:], y[45:])
    renamed.learn(x[45:], np.where(y[45:] == 1, 7, 2))
    assert merged.merge(other) and renamed.rename(7, "1")
    assert "count twice" in capsys.readouterr().err
    for scholar in (merged, renamed):
        assert scholar.syllabus == expected.syllabus
        assert_agree("pixels", scholar, expected)


@pytest.mark.parametrize("generator", ["mixture", "vae"])
def test_networks_start_afresh_from_samples(generator, capsys):
    options = {"steps": 60, "lr": 2e-2}
    generator = make("generator", generator, **options if generator == "vae" else {})
    scholar, other = (
        taught(tiny_scholar(generator, solver=make("solver", "mlp", **options)), t) for t in [(0, 1), (4,)]
    )
    assert not scholar.merge(other)
    assert "approximate" in capsys.readouterr().err
    assert accuracy_on(scholar, 0, 1, 4) > 0.7
    for parameter in scholar.solver.parameters():
        parameter.detach().fill_(torch.nan)  # none of these may reach the result
    assert not scholar.forget([1])
    assert scholar.classes == [0, 4] and accuracy_on(scholar, 0, 4) > 0.9
    assert scholar.solver.config == other.solver.config


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"generator": "mixture", "addons": ["ewc"]}, "ewc keeps"),
        ({"solver": "ranpac"}, "no conditional generator"),
        ({"generator": "mixture", "solver": torch.nn.Flatten()}, "your own module"),
        (
            {"generator": "mixture", "solver": "bayes", "encoder": make("encoder", "patches")},
            "fitted to the first task",
        ),
    ],
)
def test_an_unsound_edit_is_refused_and_changes_nothing(parts, reason):
    scholar, before = (taught(tiny_scholar(**parts), (0, 1), each=8) for _ in range(2))
    with pytest.raises(ScholarError, match=reason):
        scholar.forget([0])
    assert scholar.classes == [0, 1] and same_scholar(scholar, before)
    assert scholar.rename(0, "zero") and scholar.classes == ["zero", 1] and same_state(scholar.solver, before.solver)


def test_unlike_scholars_are_not_merged():
    scholar = direct("pixels", (0, 1))
    with pytest.raises(ScholarError, match="differ in their encoder, Raw and Flat"):
        scholar.merge(direct("features", (2, 3)))
    with pytest.raises(ScholarError, match="differ in their scenario"):
        scholar.merge(taught(tiny_scholar("mixture", solver="bayes", scenario="task"), (2, 3)))
    patches = (tiny_scholar("mixture", solver="bayes", encoder=make("encoder", "patches")) for _ in range(2))
    with pytest.raises(ScholarError, match="different weights"):
        Scholar.merge(*map(taught, patches, [(0, 1), (2, 3)]))


def test_tasks_keep_their_numbers_in_task_il():
    scholar, other = (taught(tiny_scholar("mixture", solver="bayes", scenario="task"), t) for t in [(0, 1), (1, 2)])
    scholar.merge(other)
    assert scholar.classes == [0, 1, 1, 2] and accuracy_on(scholar, 1, 2, task=2) > 0.8
    scholar.forget([0, 1])
    with pytest.raises(ScholarError, match="task 1 was forgotten"):
        scholar.predict(digits(0)[0], task=1)


def test_the_commands_write_runs_that_go_on(scholar, refused, no_report):
    write_folders("a", {"secret": 0, "one": 1, "two": 2}, each=12)
    write_folders("b", {"One": 1, "two, too": 3}, each=12)
    for name in "ab":
        scholar("train", "--data", name, *CLOSED_FORM, "--show-samples", "--out", f"run-{name}")
    assert "one, so those count once" in scholar("merge", "run-a", "run-b", "--out", "both")
    assert [(c.label, c.rows) for c in Scholar.load("both").syllabus.conditions[:2]] == [("one", 12), ("secret", 12)]
    scholar("forget", "both", "--classes", "Secret", "--classes", "two, too", "--out", "less")
    scholar("rename", "less", "two", "pair", "--out", "final")
    assert results("final")["classes"] == ["one", "pair"]

    (hashes,) = (
        e["keys"] for e in json.loads(Path("both/learned-rows.json").read_text())["entries"] if e["label"] == "secret"
    )
    files = [path for path in Path("less").rglob("*") if path.is_file()]
    assert len(files) == 6  # results, the record of rows, a manifest and three parts
    assert not any(trace.encode() in path.read_bytes() for path in files for trace in ("secret", hashes[:16]))
    assert next(Path("final/checkpoints").glob("encoder-*")).stat().st_nlink == 4

    assert "one" in scholar("predict", "final", "a/one/0.png")
    assert "2 classes" in scholar("info", "final")
    assert "pair" in scholar("evaluate", "final", "--data", write_folders("test", {"pair": 2}, part="test"))
    scholar(
        "train", "--from", "final", "--data", write_folders("c", {"secret": 0, "one": 1}, each=12), "--out", "again"
    )
    assert [(c.label, c.rows) for c in Scholar.load("again").syllabus.conditions] == [
        ("one", 12),
        ("pair", 12),
        ("secret", 12),
    ]

    assert "edited scholar" in refused("report", "final")
    assert "not empty" in refused("forget", "both", "--classes", "one", "--out", "less")
    assert "inside a run" in refused("forget", "both", "--classes", "one", "--out", "both/less")
    assert "no class would be left" in refused("forget", "final", "--classes", "one,pair", "--out", "none")
    assert "unknown class" in refused("rename", "final", "two", "three", "--out", "none")
    assert not Path("none").exists()


def test_rows_that_both_runs_learned_are_counted(scholar, no_report):
    x, y = digits(0, 1)
    for name, part in (("a", slice(0, 40)), ("b", slice(35, 60))):
        np.savez(name, x_train=x[part], y_train=y[part])
        scholar("train", "--data", f"{name}.npz", *CLOSED_FORM, "--out", name)
    assert "both runs learned 5 of the rows" in scholar("merge", "a", "b", "--out", "both")
