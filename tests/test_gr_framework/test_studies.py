import csv
import json
import re
import shutil
import sys
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import digits, results
from torch import nn

from generators.mixture import Mixture
from gr_framework import study
from gr_framework.cli.job import run_job
from gr_framework.reports.comparison import Repeats, finding
from gr_framework.studies.grid import Design

SMALL = "--tasks=2,2", "--solver.steps=40", "--mlp.hidden=32"
TINY = {
    "generator": "mixture",
    "tasks": [2, 2],
    "mlp": {"steps": 10, "hidden": [16]},
    "baselines": False,
    "quality": "none",
}


@pytest.fixture
def in_process(monkeypatch, no_report):
    """Starting a process takes longer than these runs."""

    def run(jobs, *_):
        for job in jobs:
            with redirect_stderr(errors := StringIO()):
                failed = run_job(str(job.out), job.quality)
            yield job, errors.getvalue().rpartition("error: ")[2] if failed else None

    monkeypatch.setattr("gr_framework.studies.schedule.run_locally", run)


@pytest.fixture
def quick_judge(monkeypatch):
    monkeypatch.setattr("gr_framework.evaluation.judge.JUDGE_STEPS", 20)
    monkeypatch.setattr("gr_framework.evaluation.replay_quality.PROBE_STEPS", 2)
    monkeypatch.setattr("gr_framework.runs.quality.write_run_report", lambda *_: None)


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("gr_framework.reports.page.Section.figure", lambda *_: None)


def summary(study):
    return {row["configuration"]: row for row in csv.DictReader(Path(study, "summary.csv").read_text().splitlines())}


def test_a_study_adds_baselines_survives_a_failure_and_skips_finished_runs(scholar, in_process, quick_judge):
    flags = "study", *SMALL, "--generators=mixture,vae", "--vae.lr=1e30", "--wandb.mode=offline", "--out=study"
    assert "vae, seed 0 failed: the loss" in scholar(*flags, code=2)
    rows = summary("study")
    assert [(row["role"], row["seeds"], row["failed"]) for row in rows.values()] == [
        ("method", "1", "0"),
        ("method", "0", "1"),
        ("fine-tuning", "1", "0"),
        ("joint", "1", "0"),
        ("buffer", "1", "0"),
    ]
    assert float(rows["mixture"]["final_accuracy"]) > float(rows["fine-tuning"]["final_accuracy"]) + 0.3
    assert float(rows["mixture"]["recall"]) > 0
    assert float(rows["mixture"]["generator_leak"]) > float(rows["mixture"]["solver_leak"]) > 0.4
    (buffer,) = Path("study/runs").glob("real-buffer*/seed-0")
    assert 0 <= float(rows["mixture"]["generator_bytes"]) // 64 - results(buffer)["stored_real_samples"] < 4
    assert list(Path("study/wandb").glob("offline-run-*/files/media/table/comparison*"))
    assert "group: study" in (buffer / "config.yaml").read_text()
    assert "name: real buffer of" in (buffer / "config.yaml").read_text()
    (scores,) = Path("study/runs").glob("mixture*/seed-0/quality.json")
    assert json.loads(scores.read_text())["causes"]["joint"] == float(rows["joint training"]["final_accuracy"])
    exported = {path.stem for path in Path("study/figures").glob("*.pdf")}
    assert exported >= {"samples", "accuracy-against-bytes", "accuracy-against-time", "quality", "causes"}

    page = Path("study/report.html").read_text()
    assert "mixture reaches" in page
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)', page))
    assert [Path("study", link).parent.exists() for link in re.findall(r'href="([^"]*)', page)] == [True] * 4
    assert "1 runs to do; 1 are finished already" in scholar(*flags, "--no-baselines", code=2)


def test_a_failure_in_another_process_is_reported(scholar):
    printed = scholar("study", *SMALL, "--vae.lr=1e30", "--no-baselines", "--out=study", code=2)
    assert "vae, seed 0 failed: the loss" in printed


def test_a_grid_through_submitit(scholar):
    flags = "--generator=none", "--grid", "addons=ewc+lwf", "--seeds=1,2", "--no-baselines"
    scholar("study", *SMALL, *flags, "--slurm", "cluster=local", "--out=study")
    row, runs = (
        summary("study")["ewc+lwf"],
        [results(run)["final_accuracy"] for run in Path("study/runs").glob("*/seed-?")],
    )
    assert (float(row["final_accuracy"]), float(row["final_accuracy_sd"])) == pytest.approx(
        (np.mean(runs), np.std(runs, ddof=1))
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--generators vae,gam", "did you mean 'gan'"),
        ("--grid vae.latent=2,x", "vae.latent=x"),
        ("--grid gan.latent=2,3", "no effect"),
        ("--grid latent", "KEY=A,B"),
        ("--grid addons=ewc,hat", "hat cannot run"),
        ("--seeds a", "whole numbers"),
        ("--seeds 0,1 --order-seeds 1,2,3", "as many of each"),
        ("--order-seed 1 --order-seeds 1,2", "not both"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(refused, flags, message):
    assert message in refused("study", *flags.split(), "--out=study")
    assert not Path("study").exists()


def repeats(label, *accuracies, test_rows=1000):
    runs = [
        SimpleNamespace(
            folder=Path(f"seed-{seed}"),
            results={"final_accuracy": accuracy, "scenario": "class", "scored_on": "test"},
            confusion={("a", "a"): test_rows},
        )
        for seed, accuracy in enumerate(accuracies)
    ]
    return Repeats(label, "method", runs, 0, "")


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ((0.9,), (0.5,), "No winner from one seed"),
        ((0.9, 0.8, 0.7), (0.7, 0.8, 0.85), "within noise"),
        ((0.901, 0.901, 0.901), (0.9, 0.9, 0.9), "within noise"),  # one test row
        ((0.9, 0.8, 0.7), (0.88, 0.781, 0.679), "The most accurate is a"),  # only the pairing shows it
    ],
)
def test_a_winner_must_stand_out_from_the_noise(a, b, verdict):
    assert verdict in finding([repeats("a", *a), repeats("b", *b)])


def test_a_grid_is_chosen_on_validation_and_its_winner_tested(tmp_path, in_process, no_figures):
    grid = {"solver.lr": [1e-9, 0.01]}
    rows = study(tmp_path, **TINY, grid=grid, validation=True, seeds=[0, 1], order_seeds=[5, 6])
    assert [(row["configuration"], row["scored_on"], row["seeds"]) for row in rows] == [
        ("mixture, solver.lr=0.01 (chosen)", "held-out", 2),
        ("mixture, solver.lr=1e-09", "validation", 2),
        ("mixture, solver.lr=0.01", "validation", 2),
    ]
    assert rows[2]["difference"] == 0 > rows[1]["difference"]
    orders = {(run.name, str(results(run)["classes"])) for run in tmp_path.glob("runs/*/seed-?-order-?")}
    assert len({name for name, _ in orders}) == len({classes for _, classes in orders}) == len(orders) == 2


def test_scenarios_are_not_ranked_together(tmp_path, in_process, no_figures):
    rows = study(tmp_path, **TINY, grid={"scenario": ["class", "task"]})
    assert [(row["scenario"], row["difference"]) for row in rows] == [("class", 0), ("task", 0)]


class Pixels(nn.Flatten):
    pass


def test_objects_and_data_in_memory(tmp_path, no_report, no_figures, quick_judge):
    generators = [Mixture(rank=1), Mixture(rank=2)]
    settings = {"data": digits(0, 1, 2), "tasks": 2, "solver": Pixels(), "solver.steps": 2}
    rows = study(tmp_path, generators=generators, baselines=False, **settings)
    assert [row["configuration"] for row in rows] == ["Mixture(rank=1)", "Mixture(rank=2)"]
    assert rows[0]["generator_bytes"] < rows[1]["generator_bytes"]
    assert rows[0]["recall"] is not None
    assert not list(tmp_path.rglob("*.png"))
    page = (tmp_path / "report.html").read_text()
    assert "Samples" not in page
    assert "Why it forgot" in page


def test_an_edited_plug_in_is_run_again(tmp_path, in_process, no_figures, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    sizes = []
    for size in (1, 1000):
        source = f"from generators.mixture import Mixture\nclass Mine(Mixture):\n    stored_bytes = {size}\n"
        (tmp_path / "edited.py").write_text(source)
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        sizes.append(study(tmp_path / "study", **TINY | {"generator": "edited:Mine"})[0]["generator_bytes"])
    assert sizes == [1, 1000]


def test_baselines_get_a_solver_that_can_forget_and_a_full_replay():
    design = Design({"solver": "nearest-mean", "generator": "none"}, trust_code=False)
    baselines = design.baselines(design.methods([]), {})
    assert [each.label for each in baselines] == ["fine-tuning, solver=mlp", "joint training, solver=mlp"]
    design = Design({"replay.share": 0.01}, trust_code=False)
    assert design.baselines(design.methods([]), {})[1].config.replay.share == "classes"


def test_a_released_study_gets_a_report(scholar, no_figures):
    run = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/run", "study/runs/vae-0/seed-0")
    shutil.copy(Path(run, "config.yaml"), f"{run}.yaml")
    listed = [{"label": "vae", "role": "method", "runs": ["runs/vae-0/seed-0"]}]
    Path("study/study.json").write_text(json.dumps({"arms": listed, "failures": []}))
    scholar("report", "study")
    assert summary("study")["vae"]["scenario"] == "class"
