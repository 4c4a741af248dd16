"""Kills, Ctrl-C, full disks and damaged checkpoints."""

import json
import signal
from pathlib import Path

import filelock
import numpy as np
import pytest
from saboteur import limit_files, sabotaged, signal_before
from support import INSTANT, QUICK, digits, results, same_scholar, taught, tiny_scholar

from gr_framework import Scholar, ScholarError
from gr_framework.cli import main

FLAGS = ["train", "--tasks=3", "--vae.steps=110", "--vae.hidden=16", "--vae.average=0.9", "--solver=cnn"]
FLAGS += ["--cnn.channels=4", "--cnn.steps=110", "--cnn.batch_size=8", "--addons=ewc,bic", "--snapshot-seconds=1e-9"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gr_framework.runs.runner.write_run_report", lambda *_: None)
        assert main([*FLAGS, f"--out={run}"]) == 0
    return run


@pytest.mark.parametrize(
    ("number", "file", "count", "resumes_at"),
    [
        pytest.param(signal.SIGKILL, "unfinished-task-002", 2, ("generator/step", 110 + 100), id="generator"),
        pytest.param(signal.SIGKILL, "unfinished-task-002", 6, ("solver/step", 110 + 110), id="solver"),
        pytest.param(signal.SIGKILL, "task-002.json", 1, ("accuracy", None), id="saving"),
        pytest.param(signal.SIGINT, "unfinished-task-002", 1, ("generator/step", 110 + 50), id="ctrl-c"),
    ],
)
def test_the_same_command_ends_as_an_unbroken_run(scholar, no_report, unbroken, number, file, count, resumes_at):
    code, errors = sabotaged([*FLAGS, "--out=run"], signal_before, number, file, count)
    assert code == (130 if number == signal.SIGINT else -number)
    assert "Traceback" not in errors
    assert Scholar.load("run", 1).syllabus.tasks == 1
    logged = len(Path("run/metrics.jsonl").read_text().splitlines())

    assert "Resuming" in scholar(*FLAGS, "--out=run")
    key, step = resumes_at
    first_new_row = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[logged])
    assert key in first_new_row
    assert step in (None, first_new_row[key])
    assert same_scholar(Scholar.load("run"), Scholar.load(unbroken))
    assert results("run")["accuracy_matrix"] == results(unbroken)["accuracy_matrix"]
    assert not [*Path("run").rglob("*.partial"), *Path("run").glob("unfinished*")]


def test_a_full_disk_loses_no_finished_task(scholar, no_report):
    code, errors = sabotaged(["train", *QUICK, "--out=run"], limit_files, 30_000)  # the generator's file outgrows it
    assert code == 2
    assert errors.splitlines()[-1].startswith("error: cannot write")
    assert Scholar.load("run", 1).classes[:2] == [0, 1]
    assert "Resuming" in scholar("train", *QUICK, "--out=run")


def test_an_unfinished_run_is_used_only_after_a_task_that_is_named(scholar, refused, no_report):
    scholar("train", *INSTANT, "--out=run")
    for path in (Path("run/results.json"), *Path("run/checkpoints").glob("task-00[345].json")):
        path.unlink()
    x, y = digits(8, 9, each=5)
    np.savez("new.npz", x=x, x_train=x, y_train=y)
    uses = [
        "predict run new.npz",
        "sample run",
        "evaluate run --data digits",
        "train --from run --data new.npz --out next",
        "distill run --out small --distill.steps=1",
    ]
    for command in (*uses, "export run", "quality run", "report run"):
        assert "2 of 5 tasks" in refused(*command.split())
    assert "2 of 5 tasks" in scholar("info", "run")
    for command in uses:
        scholar(*command.split(), "--after-task=2")
    assert results("next")["classes"] == [0, 1, 2, 3, 8, 9]
    assert "--after-task 2" in refused("predict", "run", "new.npz", "--after-task=2", "--task=2")


def test_a_rerun_names_a_damaged_file(scholar, refused, no_report):
    flags = "train", *INSTANT, "--tasks=2", "--out=run"
    scholar(*flags)
    for path in (*Path("run").glob("checkpoints/*"), Path("run/history.json"), Path("run/results.json")):
        content = path.read_bytes()
        path.write_text("{}")
        assert str(path) in refused(*flags)
        path.write_bytes(content)


def test_two_processes_cannot_share_a_run(scholar):
    with filelock.FileLock("run/.lock"):
        assert "another process" in scholar("train", *QUICK, "--out=run", code=2)


def edit_manifest(change):
    def spoil(checkpoints):
        manifest = json.loads((checkpoints / "task-001.json").read_text())
        change(manifest)
        (checkpoints / "task-001.json").write_text(json.dumps(manifest))

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: next(folder.glob("solver-*")).write_bytes(b"cut"), "solver-.* is missing or damaged"),
        (lambda folder: next(folder.glob("generator-*")).unlink(), "generator-.* is missing or damaged"),
        (lambda folder: (folder / "task-001.json").write_text("{"), "task-001.json is damaged"),
        (edit_manifest(lambda manifest: manifest.pop("spec")), "damaged: spec"),
        (edit_manifest(lambda manifest: manifest.update(format=99)), "upgrade gr-framework"),
        (edit_manifest(lambda manifest: manifest["parts"][1].update(name="stranger:Code")), "--trust-code"),
    ],
)
def test_a_bad_checkpoint_gets_a_clear_message_and_runs_no_code(tmp_path, monkeypatch, spoil, message):
    monkeypatch.chdir(tmp_path)
    Path("stranger.py").write_text("open('ran', 'w')")
    taught(tiny_scholar("mixture"), (0, 1)).save("run")
    spoil(Path("run/checkpoints"))
    with pytest.raises(ScholarError, match=message):
        Scholar.load("run")
    assert not Path("ran").exists()


def test_saving_never_hides_behind_a_longer_run(tmp_path):
    taught(tiny_scholar(), (0, 1), (2, 3)).save(tmp_path)
    with pytest.raises(ScholarError, match="another folder"):
        taught(tiny_scholar(), (4, 5)).save(tmp_path)


def test_resuming_runs_no_code_that_the_user_did_not_name(scholar, no_report):
    scholar("train", *QUICK, "--tasks=1", "--out=run")
    Path("run/results.json").unlink()
    Path("stranger.py").write_text("open('ran', 'w')")
    edit_manifest(lambda manifest: manifest["parts"][1].update(name="stranger:Code"))(Path("run/checkpoints"))
    assert "stranger:Code" in scholar("train", *QUICK, "--tasks=1", "--out=run", code=2)
    assert not Path("ran").exists()
