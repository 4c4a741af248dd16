import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INSTANT, QUICK, SCRIPT, digits, results, same_scholar, taught

from gr_framework import Scholar, train
from gr_framework.evaluation.accuracy import summarise


def history(matrix):
    return [{"scores": [{"class": [round(100 * value), 100]} for value in row]} for row in matrix]


def test_summaries_have_their_closed_forms():
    summary = summarise(history([[0.8], [0.9, 0.8], [0.6, 0.5, 1]]), few_shot=True)
    expected = {"final_accuracy": 0.7, "average_incremental_accuracy": 0.78333, "forgetting": 0.3}
    expected |= {
        "backward_transfer": -0.25,
        "base_accuracy": 0.6,
        "novel_accuracy": 0.75,
        "harmonic_mean_accuracy": 2 / 3,
    }
    assert {key: summary[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    single = summarise(history([[0.8]]))
    assert (single["forgetting"], single["backward_transfer"]) == (None, None)


@given(st.lists(st.integers(0, 100), min_size=10, max_size=10))
def test_forgetting_is_at_least_the_negative_backward_transfer(values):
    summary = summarise(history([[value / 100 for value in values[a:b]] for a, b in ((0, 1), (1, 3), (3, 6), (6, 10))]))
    assert summary["forgetting"] >= -summary["backward_transfer"] - 1e-9


def test_the_default_job_through_the_script(tmp_path):
    done = subprocess.run([sys.executable, "-X", "importtime", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    (run,) = (tmp_path / "runs").iterdir()
    assert results(run)["final_accuracy"] >= 0.93
    assert "kept" in done.stdout
    for name in (
        "config.yaml",
        "report.html",
        "samples/task-005.png",
        "figures/accuracy.pdf",
        "checkpoints/task-003.json",
    ):
        assert (run / name).stat().st_size
    logged = {key for line in (run / "metrics.jsonl").read_text().splitlines() for key in json.loads(line)}
    assert {"generator/kl", "generator/distill", "solver/replay", "accuracy/task_1", "mix/generated_old"} <= logged
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"diffusers", "timm", "lpips", "torchvision", "torchmetrics", "torch._dynamo"}


def test_help_needs_no_torch():
    done = subprocess.run([sys.executable, "-X", "importtime", SCRIPT, "--help"], capture_output=True, text=True)
    assert "--generator" in done.stdout
    assert "torch" not in done.stderr


def test_the_bounds(scholar, no_report):
    scholar("train", "--generator", "none", "--solver.steps=80", "--out", "lower")
    scholar("train", "--joint", "--solver.steps=80", "--out", "upper")
    assert results("lower")["final_accuracy"] == pytest.approx(0.2, abs=0.03)
    assert results("upper")["final_accuracy"] > 0.93
    assert [results(run)["stored_real_samples"] for run in ("lower", "upper")] == [0, 1442]


@pytest.mark.parametrize("stream", ["split", "permuted"])
@pytest.mark.parametrize("scenario", ["class", "domain", "task"])
def test_every_scenario_and_stream(scholar, no_report, scenario, stream):
    scholar(
        "train", *QUICK, "--solver.steps=250", "--scenario", scenario, "--stream", stream, "--tasks", 2, "--out", "run"
    )
    assert min(results("run")["accuracy_matrix"][-1]) > 0.75
    outputs = {"split": 5 if scenario == "domain" else 10, "permuted": 10 if scenario == "domain" else 20}
    assert len(results("run")["classes"]) == outputs[stream]


def test_watching_never_changes_what_is_learned(tmp_path, no_report):
    x, y = digits(0, 1, 2, 3)
    settings = {"preset": "vectors", "tasks": 2, "generator": "vae", "vae.steps": 5, "solver.steps": 5}
    for name, test_labels in (("true", y), ("shuffled", np.random.default_rng(0).permutation(y))):
        np.savez(tmp_path / f"{name}.npz", x_train=x, y_train=y, x_test=x, y_test=test_labels)
        train(tmp_path / name, data=tmp_path / f"{name}.npz", **settings)
    watched = Scholar.load(tmp_path / "true")
    assert same_scholar(watched, Scholar.load(tmp_path / "shuffled"))
    parts = (type(part)(**dict(part.config)) for part in (watched.generator, watched.solver))
    assert same_scholar(watched, taught(Scholar(*parts, replay=watched.replay), (0, 1), (2, 3)))


@pytest.mark.parametrize("names", [[3, 10, 250, 7000], ["b2", "b10", "cät", "Dog"]])
def test_the_users_labels_appear_in_every_result(scholar, names):
    x, y = digits(0, 1, 2, 3)
    labels = np.array(names)[y]
    np.savez("own.npz", x_train=x, y_train=labels, x_test=x[y != 1], y_test=labels[y != 1])
    printed = scholar("train", "--data", "own.npz", "--solver", "mlp", *QUICK, "--tasks", "1,1,2", "--out", "run")
    assert results("run")["classes"] == names
    assert results("run")["accuracy_matrix"][-1][1] is None
    assert all(str(name) in printed and str(name) in Path("run/report.html").read_text() for name in names)


def test_the_order_follows_order_seed_alone(scholar, no_report):
    for run, flags in {"a": ["--seed=1"], "b": ["--order_seed=1993"], "c": ["--order-seed", 1993, "--seed", 2]}.items():
        scholar("train", *QUICK, "--tasks", 10, "--solver.steps=1", *flags, "--out", run)
    assert results("a")["classes"] == list(range(10))
    assert results("b")["classes"] == results("c")["classes"] == [4, 2, 7, 6, 0, 3, 5, 8, 9, 1]


def test_config_yaml_reruns_the_run_and_a_finished_run_is_kept(scholar, refused, no_report):
    scholar("train", *QUICK, "--addons", "ewc", "--tasks", "3,1,4", "--out", "first")
    scholar("train", "--config", "first/config.yaml", "--out", "second")
    assert same_scholar(Scholar.load("first"), Scholar.load("second"))
    assert "finished already" in scholar("train", "--config", "second/config.yaml", "--out", "first")
    assert "another config (seed=0, not 1)" in refused(
        "train", "--config", "first/config.yaml", "--seed", 1, "--out", "first"
    )
    assert "another config" in refused("train", "--config", "first/config.yaml", "--addons", "none", "--out", "first")
    assert "holds no run" in refused("train", "--out", ".")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--generater vae", "did you mean '--generator'"),
        ("--generator vea", "did you mean 'vae'"),
        ("--vae.latnet=3", "did you mean 'vae.latent'"),
        ("--veo.latent=3", "unknown section 'veo'"),
        ("--gan.steps=3", "no effect"),
        ("--preset dgr", "unknown preset"),
        ("--vae.steps=0", "vae.steps=0"),
        ("--solver.lr=nan", "finite"),
        ("--replay.share=1.5", "replay.share=1.5"),
        ("--replay.share=0 --replay.weight=0.5", "leaves out"),
        ("--scenario klass", "'class', 'domain' or 'task'"),
        ("--seed x", "seed=x"),
        ("--seed", "expected one argument"),
        ("--tasks 11", "the data has 10"),
        ("--tasks 4,0", "tasks=4,0"),
        ("--tasks 3 --scenario domain", "same number of classes"),
        ("--data minst", "did you mean 'mnist'"),
        ("--data missing.npz", "does not exist"),
        ("--config missing.yaml", "missing.yaml"),
        ("--device tpu", "not available"),
        ("--vae.conditional=false --replay.labels=condition", "unconditional"),
        ("--vae.conditional=false --vae.keep=distill", "keep=retrain"),
        ("--addons hat", "needs the task's identity"),
        ("--addons ewc,ewc", "twice"),
        ("--addons icarl,bic", "cannot be combined"),
        ("--addons rehearsal --rehearsal.budget=9", "needs 10"),
        ("--addons topic --mlp.hidden=none", "this solver is linear"),
        ("--addons mas --mas.hebbian=true --solver cnn", "plain ReLU"),
        ("--joint --generator vae", "--joint"),
        ("--generator nowhere:Nothing", "No module named 'nowhere'"),
        ("--generator pathlib:Path", "not a subclass"),
        ("--after-task 2", "add --from"),
        ("--stream rotated --encoder patches", "needs images and --encoder none"),
        ("--solver nearest-mean --solver.steps=3", "unknown option"),
        ("--solver nearest-mean --replay.share=0.5", "no effect"),
        ("--from nowhere --data digits", "no checkpoint"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(refused, flags, message):
    assert message in refused("train", *flags.split())
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("data", "place"), [("mnist", "MNIST/raw"), ("cifar100", "cifar-100-python.tar.gz")])
def test_a_failed_download_says_where_to_put_the_files(refused, monkeypatch, data, place):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("torchvision.datasets.utils.download_url", offline)
    assert place in refused("train", "--data", data)


def test_a_diverging_run_keeps_its_last_good_checkpoint(scholar):
    flags = "--solver.optimiser=sgd", "--solver.first_lr=0.01", "--solver.lr=1e30"
    assert "in task 2, solver step" in scholar("train", *QUICK, *flags, "--out", "run", code=2)
    assert Scholar.load("run", 1).classes == [0, 1]


def test_an_edited_plug_in_is_another_run(scholar, refused, no_report):
    plug_in = Path("edited_addon.py")
    plug_in.write_text("from gr_framework import Addon\n\nclass Mine(Addon):\n    pass\n")
    flags = "train", *INSTANT, "--tasks=1", "--addons=edited_addon:Mine"
    scholar(*flags)
    assert "finished already" in scholar(*flags)
    plug_in.write_text(plug_in.read_text().replace("pass", "strength = 2"))
    assert "other code of edited_addon:Mine" in refused(*flags, "--out", *Path("runs").iterdir())
    assert "finished already" not in scholar(*flags)


def test_a_solver_of_images_gets_colour_images(scholar, no_report):
    x = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
    np.savez("colour.npz", x_train=x, y_train=np.arange(12) % 2)
    scholar("train", "--data=colour.npz", "--solver=cnn", "--solver.steps=1", "--out=run")
    assert Scholar.load("run").encoded_spec.shape == (3, 8, 8)
