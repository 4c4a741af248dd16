"""From the input file to every file written, a private run shows its rows to nothing but the Gaussian mechanism."""

import html
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import accuracy_on, digits, make, results, same_state, taught, tiny_scholar, write_folders

from gr_framework import Privacy, Scholar, ScholarError
from gr_framework.components.noise import noisy
from gr_framework.runs import runner
from gr_framework.scholar import checkpoint, door
from gr_framework.scholar.export import Predictor

LOOSE = Privacy(epsilon=50)
HEAD = ("--solver=mlp", "--solver.steps=3", "--mlp.hidden=8")


def private(solver="bayes", privacy=LOOSE, **settings):
    return tiny_scholar("mixture", solver=solver, privacy=privacy, **settings)


def save(name, *labels, **arrays):
    x, y = digits(*labels)
    np.savez(name, x_train=x, y_train=y, **arrays)
    return f"--data={name}.npz"


@pytest.fixture
def releases(monkeypatch):
    """The rows of every release."""
    seen, release = [], door.release
    monkeypatch.setattr(door, "release", lambda rows, *rest: seen.append(rows) or release(rows, *rest))
    return seen


@pytest.mark.parametrize(
    ("kind", "flags"),
    [("vectors", ["--bounds=0,11"]), ("pixels", ["--show-samples", *HEAD]), ("files", ["--encoder=none", *HEAD])],
)
def test_given_the_same_noisy_answers_other_rows_give_the_same_files_and_logs(scholar, monkeypatch, kind, flags):
    """So no count, loss, hash, scale, picture or weight comes from the rows by another way."""
    answers, logs, folders = [], [], []
    monkeypatch.setattr("gr_framework.reports.page.Section.figure", lambda *_: None)
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    monkeypatch.setattr(runner.Tracker, "log", lambda _, values, images=None: logs[-1].append(values))
    test_x, test_y = digits(0, 1, 2, 3, each=5, part="test")

    def shaped(x):
        return x.reshape(len(x), -1) / 25 if kind == "vectors" else x

    def record(exact, deviation):
        answers.append(noisy(exact, deviation))
        return answers[-1].clone()

    for mechanism, each in ((record, 9), (lambda *_: answers.pop(0), 23)):
        x, y = digits(0, 1, 2, 3, each=each)
        if mechanism is not record:  # other rows altogether: dimmer, and with a copy of a test row
            x, y = np.concatenate([x // 2, test_x[:1]]), np.concatenate([y, test_y[:1]])
        if kind == "files":
            data = write_folders("data", {str(label): label for label in range(4)}, each)
        else:
            np.savez(data := "data.npz", x_train=shaped(x), y_train=y, x_test=shaped(test_x), y_test=test_y)
        monkeypatch.setattr("gr_framework.components.release.noisy", mechanism)
        logs.append([])
        scholar("train", "--data", data, "--tasks=2", "--epsilon=8", *flags, "--out=run")
        folders.append({path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()})
        for used in ("run", data):
            Path(used).rename(f"{each}-{used}")

    assert not answers and logs[0] and logs[0] == logs[1]
    assert folders[0] == folders[1] and Path("run/report.html") in folders[0]


def test_the_guarantee_and_its_limits_are_stated_and_go_with_the_model(scholar, monkeypatch):
    monkeypatch.setattr("gr_framework.reports.page.Section.figure", lambda *_: None)
    test_x, test_y = digits(0, 1, part="test")
    printed = scholar("train", save("a", 0, 1, x_test=test_x, y_test=test_y), "--epsilon=30", *HEAD, "--out=run")
    stated = results("run")
    assert (stated["epsilon"], stated["delta"], stated["stored_real_samples"]) == (30, LOOSE.delta, 0)
    assert re.search("Not covered: class names.*test rows and their scores", stated["privacy"])
    for text in (printed, scholar("info", "run"), html.unescape(Path("run/report.html").read_text())):
        assert stated["privacy"] in " ".join(text.split())

    before = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    audited = scholar("quality", "run")
    assert "not saved" in audited and "the guarantee allows up to" in audited
    assert before == {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}

    scholar("distill", "run", "--distill.steps=2", "--mlp.hidden=4", "--out=small")
    scholar("rename", "small", "0", "zero", "--out=renamed")
    assert results("small")["privacy"] == results("renamed")["privacy"] == stated["privacy"]


def test_the_same_seed_gives_other_noise():
    first, second = (taught(private(), (0, 1)) for _ in range(2))
    assert not same_state(first.generator, second.generator)
    assert accuracy_on(first, 0, 1) > 0.9


def test_an_interrupted_task_keeps_its_noise(scholar, refused, no_report, monkeypatch, releases):
    command = ["train", save("a", 0, 1, 2, 3), "--tasks=2", "--epsilon=3", "--solver=bayes", "--out=run"]
    drawn, save_checkpoint = [], checkpoint.save

    def interrupted(learner, *arguments, **options):
        drawn.append(learner.generator.means)
        if len(drawn) == 2:
            raise KeyboardInterrupt
        save_checkpoint(learner, *arguments, **options)

    monkeypatch.setattr(checkpoint, "save", interrupted)
    scholar(*command, code=130)
    scholar(*command)
    assert "can't tell if the data have changed" in scholar(*command)
    assert len(releases) == 2 and torch.equal(drawn[1], drawn[2])
    assert "epsilon=3.0, not None" in refused(*(part for part in command if part != "--epsilon=3"))
    Path("run/checkpoints/task-002.json").unlink()
    assert "new noise for the same rows" in refused(*command)


def test_an_image_in_two_tasks_or_twice_in_one_is_released_once_at_most(scholar, no_report, releases):
    x, y = digits(0, 1, each=10)
    np.savez("a", x_train=np.concatenate([x, x[:3]]), y_train=np.concatenate([y, y[:3]]))
    np.savez("b", x_train=np.concatenate([x[:4], digits(2, each=7)[0]]), y_train=[2] * 11)
    scholar("train", "--data", "a.npz", "b.npz", "--epsilon=3", "--solver=bayes", "--out=run")
    learner = private()
    learner.learn(np.concatenate([x, x]), np.concatenate([y, y]))
    learner.learn(learner.encode(np.concatenate([x[:1], x, x])), [3, *y + 2, *y + 2])
    assert list(map(len, releases)) == [16, 7, 20, 19]  # a copy in another class or task does not displace the first


def test_random_transforms_share_no_stream_that_a_row_could_shift(releases):
    class Jittered(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return torch.cat([torch.rand(1), torch.tensor([np.random.rand(), random.random()])]), index % 2

    for _ in range(2):
        private(privacy=Privacy(epsilon=1, bounds=(0, 1))).learn(Jittered(torch.zeros(10)))
    assert (releases[0].x != releases[1].x).all()


def test_a_run_that_another_process_overtook_draws_no_second_noise(scholar, no_report, monkeypatch, releases):
    command, encode_stream = ["train", save("a", 0), "--epsilon=3", "--solver=bayes", "--out=run"], runner.encode_stream

    def overtaken(*arguments):
        monkeypatch.setattr(runner, "encode_stream", encode_stream)
        scholar(*command)
        return encode_stream(*arguments)

    monkeypatch.setattr(runner, "encode_stream", overtaken)
    assert "another process" in scholar(*command, code=2) and len(releases) == 1


def test_rows_that_come_again_under_a_domains_names_need_the_users_word(scholar, refused, no_report):
    flags = [save("a", 0, 1, 2, 3), "--tasks=2"]
    scholar("train", *flags, "--scenario=domain", "--epsilon=3", "--solver=bayes", "--out=v1")
    assert "--new-rows" in refused("train", *flags, "--from=v1", "--out=v2")


def test_built_in_data_beside_your_own_are_released_once(scholar, no_report, releases):
    np.savez("a", x_train=255 - digits(0)[0], y_train=["negative"] * 30)
    scholar("train", "--data", "digits", "a.npz", "--preset=vectors", "--epsilon=3", "--out=run")
    assert len(releases) == 2


def test_a_guarantee_goes_on_until_the_user_ends_it(scholar, refused, no_report):
    scholar("train", save("a", 0, 1), "--epsilon=2", "--solver=bayes", "--out=v1")
    scholar("train", "--from=v1", save("b", 2), "--out=v2")
    assert Scholar.load("v2").privacy == Privacy(epsilon=2) and not Path("v2/learned-rows.json").exists()
    again = ["train", "--from=v2", "--data=b.npz", "--out=v3"]
    assert "--new-rows" in refused(*again)
    assert "--new-rows" in refused("train", "--from=v2", "--after-task=2", save("c", 3), "--out=v3")
    assert "can't have less" in refused(*again, "--new-rows", "--epsilon=1")
    scholar(*again, "--new-rows", "--epsilon=4")
    assert results("v3")["epsilon"] == 4

    assert "no privacy guarantee" in scholar("train", "--from=v2", save("c", 3), "--epsilon=none", "--out=open")
    assert "epsilon" not in results("open") and Scholar.load("open").privacy is None
    assert "none can be added" in refused("train", "--from=open", save("d", 4), "--epsilon=9", "--out=late")
    with pytest.raises(ScholarError, match="none can be added"):
        Scholar.load("open").privacy = LOOSE


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--generator=vae", "vae learns from real rows"),
        ("--generator=none", "a solver learns from real rows"),
        ("--addons=ewc", "ewc works on real rows"),
        ("--encoder=patches", "fitted to the private rows"),
        ("--mixture.clusters=3", "no effect"),
        ("--stream=rotated --scenario=domain", "each image in every task"),
        ("--stream=blurry", "one row decides"),
        ("--tasks=2 --shots=2", "one row decides"),
        ("--validation", "would have no guarantee"),
        ("--show-real", "training images"),
        ("--data=vectors.npz", "--bounds=-1,1"),
        ("--data=deep.npz", "--bounds=0,255"),
        ("--bounds=3,1", "the least and the greatest"),
        ("--delta=0.1", "delta"),
        ("--epsilon=none --delta=1e-7", "add --epsilon"),
    ],
)
def test_what_would_break_the_guarantee_is_refused(refused, flags, reason):
    x, y = digits(0, 1, each=8)
    for name, rows in (("vectors", x.reshape(16, -1)), ("deep", x * np.uint16(16))):
        np.savez(name, x_train=rows, y_train=y)
    given = dict(flag.partition("=")[::2] for flag in [save("a", 0, 1), "--epsilon=1", *flags.split()])
    assert reason in refused("train", *("=".join(filter(None, pair)) for pair in given.items()), "--out=run")
    assert not Path("run").exists()


def test_a_study_of_your_own_data_is_refused(refused):
    assert "same rows" in refused("study", save("a", 0, 1), "--epsilon=1", "--out=study")


def test_a_pretrained_encoder_and_a_head_learn_privately(hub):
    encoder = make("encoder", "timm", model="test_vit.r160_in1k", size=32)
    scholar = taught(private("mlp", encoder=encoder), (0, 1), (2,), each=6)
    assert scholar.privacy and len(scholar.predict(digits(0)[0])) == 30
    assert scholar.sample(1).shape == (1, 2 * 64)  # the class token, and the blocks' sum
    assert Predictor(scholar, 0)(torch.zeros(1, 8, 8, 3))[0].shape == (1, 3)
    with pytest.raises(ScholarError, match="calibrated on real rows"):
        scholar.novelty(digits(0)[0])


def test_private_scholars_merge_under_the_weaker_guarantee(capsys):
    scholar, other = taught(private(), (0, 1)), taught(private(privacy=Privacy(epsilon=60, delta=1e-8)), (1, 4))
    with pytest.raises(ScholarError, match="new_rows=True"):
        scholar.merge(other)
    with pytest.raises(ScholarError, match="only one of these"):
        scholar.merge(taught(private(privacy=None), (5,)))
    assert scholar.privacy == LOOSE
    scholar.merge(other, new_rows=True)
    assert scholar.privacy == Privacy(epsilon=60) and accuracy_on(scholar, 0, 1, 4) > 0.8
    assert not scholar.forget(1) and "approximate" in capsys.readouterr().err
    assert accuracy_on(scholar, 0, 4) > 0.8
