import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import wandb
import yaml
from support import QUICK, SCRIPT, results, write_folders

from gr_framework.cli.parser import parse
from gr_framework.config.schema import Wandb
from gr_framework.config.settings import flatten
from gr_framework.runs.setup import set_up
from gr_framework.runs.tracking import Tracker


def test_without_a_key_or_a_terminal_the_real_client_logs_offline(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "WANDB_MODE"}
    command = [sys.executable, SCRIPT, *QUICK, "--tasks", "2", "--out", tmp_path / "my run"]
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    (line,) = (line for line in done.stdout.splitlines() if "wandb sync" in line)
    logged = Path(shlex.split(line)[-1])
    assert len(list(logged.glob("files/media/images/samples*.png"))) == 2
    record = next(logged.glob("*.wandb")).read_bytes()
    assert all(key in record for key in (b"solver/replay", b"accuracy/task_2", b"final_accuracy", b"rows_per_cluster"))


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log"])
def test_a_failing_client_loses_no_run(scholar, no_report, monkeypatch, broken):
    def fail(*_, **__):
        raise RuntimeError("the service is gone")

    monkeypatch.setattr(broken, fail)
    printed = scholar("train", *QUICK, "--wandb.mode=offline", "--out", "run")
    assert printed.count("the service is gone") == 1
    assert len(results("run")["accuracy_matrix"]) == 5


@pytest.mark.parametrize(("flags", "pictures"), [((), 0), (("--wandb.images=true",), 1)])
def test_the_users_images_are_sent_only_on_request(scholar, no_report, flags, pictures):
    write_folders("mine", {"a": 0, "b": 1})
    scholar("train", "--data", "mine", "--solver.steps=2", "--wandb.mode=offline", *flags, "--out", "run")
    assert len(list(Path("run/wandb").glob("offline-run-*/files/**/*.png"))) == pictures
    assert not Path("run/samples/real.png").exists()
    scholar("train", "--from=run", "--data=digits", "--tasks=1", "--wandb.mode=offline", *flags, "--out=child")
    assert len(list(Path("child/wandb").glob("offline-run-*/files/**/*.png"))) == pictures


def test_each_metric_has_one_rising_axis(scholar, no_report, monkeypatch):
    axes, logged = [], []
    monkeypatch.setattr("wandb.Run.define_metric", lambda _, name, step_metric: axes.append((name, step_metric)))
    monkeypatch.setattr("wandb.Run.log", lambda _, values: logged.append(values))
    scholar("train", *QUICK, "--solver.first_steps=110", "--tasks=1,1,1", "--wandb.mode=offline", "--out=run")
    assert len(dict(axes)) == len(axes)
    assert not any("*" in name for name, _ in axes)
    assert (dict(axes)["solver/replay"], dict(axes)["accuracy"]) == ("solver/step", "task")
    assert [values["solver/step"] for values in logged if "solver/step" in values] == [50, 100, 110, 140, 170]
    assert {"accuracy_matrix", "confusion"} <= {key for values in logged for key in values}


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_a_run_follows_the_callers_open_one(tmp_path, monkeypatch, mode):
    monkeypatch.delenv("WANDB_MODE")
    with wandb.init(mode=mode, project="theirs", dir=tmp_path) as theirs:
        with Tracker(Wandb(), tmp_path, {}) as tracker:
            assert (tracker.run and (tracker.run.project, tracker.run.offline)) == (
                ("theirs", True) if mode == "offline" else None
            )
        assert wandb.run is theirs


def test_a_run_inside_an_online_one_is_online(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr("wandb.run", Mock(settings=Mock(mode="online"), offline=False, disabled=False))
    monkeypatch.setattr("wandb.init", init := Mock(return_value=Mock(offline=False)))
    Tracker(Wandb(), tmp_path, {})
    assert init.call_args.kwargs["mode"] == "online"


def test_wandbs_own_setting_turns_logging_off(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    (tmp_path / "settings").write_text("[default]\nmode = disabled\n")  # as `wandb disabled` writes it
    wandb.teardown()
    try:
        assert Tracker(Wandb(), tmp_path, {}).run is None
    finally:
        wandb.teardown()


def test_the_sweep_file_works_with_our_flags():
    sweep = yaml.safe_load((SCRIPT.parent / "sweep.yaml").read_text())
    assert Path(SCRIPT.parents[1], sweep["program"]) == SCRIPT
    fixed = [word for word in sweep["command"] if not word.startswith("$")]
    for name, values in sweep["parameters"].items():
        for value in values.get("values") or (values["min"], values["max"]):
            config = flatten(set_up(flatten(parse(["train", *fixed, f"{'--' + name}={value}"])[1])).config.to_dict())
            assert value in [config[key] for key in config if key.rpartition(".")[2] == name.rpartition(".")[2]]
