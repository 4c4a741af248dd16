import csv
import re
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, digits, results

from gr_framework.reports.tables import Table

SMALL = "--tasks=2,2", "--solver.steps=40", "--mlp.hidden=32"


def summary(study):
    return {row["configuration"]: row for row in csv.DictReader(Path(study, "summary.csv").read_text().splitlines())}


def test_a_study_adds_baselines_survives_a_failure_and_skips_finished_runs(scholar):
    flags = (
        "study",
        *SMALL,
        "--generators=mixture,vae",
        "--vae.lr=1e30",
        "--jobs=2",
        "--wandb.mode=offline",
        "--out=study",
    )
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
    (buffer,) = Path("study/runs").glob("real-buffer*/seed-0")
    assert 0 <= float(rows["mixture"]["generator_bytes"]) // 64 - results(buffer)["stored_real_samples"] < 4
    assert list(Path("study/wandb").glob("offline-run-*/files/media/table/comparison*"))
    assert "group: study" in (buffer / "config.yaml").read_text()

    page = Path("study/report.html").read_text()
    assert "mixture reaches" in page
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)', page))
    assert [Path("study", link).exists() for link in re.findall(r'href="([^"]*)', page)] == [True] * 4
    assert "1 runs to do; 1 are finished already" in scholar(*flags, code=2)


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
    ],
)
def test_a_bad_study_is_refused_before_it_starts(refused, flags, message):
    assert message in refused("study", *flags.split(), "--out=study")
    assert not Path("study").exists()


def test_class_names_stay_text(scholar):
    x, y = digits(0, 1, 2)
    np.savez(
        "odd.npz", x_train=x, y_train=np.array(["<script>alert(1)</script>", r"$\frac{$ 50% a_b", "=1+1\x1b[2J"])[y]
    )
    assert "\x1b" not in scholar("train", "--data=odd.npz", "--solver=mlp", *QUICK, "--tasks=3", "--out=run")
    assert "<script>" not in Path("run/report.html").read_text()
    assert "&lt;script&gt;alert(1)" in Path("run/report.html").read_text()
    assert r"\$\textbackslash{}frac\{\$ 50\% a\_b" in Path("run/tables/tasks.tex").read_text()
    assert "'=1+1" in Path("run/tables/tasks.csv").read_text()


def test_numbers_in_a_csv_stay_numbers():
    assert Table(["a", "b", "c"], [[-1, "-0.5", "-cmd"]]).to_csv().splitlines()[1] == "-1,-0.5,'-cmd"
