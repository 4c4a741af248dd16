import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import QUICK, results, same_scholar

from generators.mixture import Mixture
from gr_framework import Scholar
from gr_framework.evaluation.accuracy import most_confused, summarise
from gr_framework.evaluation.statistics import confidence_interval


def test_the_commonest_mistakes_come_first():
    counts = {("a", "a"): 6, ("a", "b"): 3, ("a", "c"): 1, ("b", "a"): 3, ("b", "b"): 1}
    assert most_confused(counts, 2) == [("b", "a", 3, 0.75), ("a", "b", 3, 0.3)]


def test_the_mean_over_tasks_ignores_their_sizes():
    summary = summarise([{"scores": [{"a": [90, 90]}]}, {"scores": [{"a": [90, 90]}, {"b": [0, 10]}]}])
    assert (summary["final_accuracy"], summary["task_mean_accuracy"]) == pytest.approx((0.9, 0.5))


def test_the_stability_gap_is_the_deepest_dip():
    course = [{"old": 0.7}, {"old": 0.4}, {"old": 0.8}]
    history = [{"scores": [{"a": [9, 10]}]}, {"scores": [{"a": [8, 10]}, {"b": [9, 10]}], "within": course}]
    assert summarise(history)["stability_gap"] == pytest.approx(0.5)


def test_scoring_within_tasks_changes_nothing_that_is_learned(scholar, no_report):
    flags = "train", *QUICK, "--tasks=2,2", "--solver.first_steps=20"
    scholar(*flags, "--out=plain")
    assert "Stability gap" in scholar(*flags, "--eval-every=7", "--out=watched")
    assert same_scholar(Scholar.load("plain"), Scholar.load("watched"))
    course = json.loads(Path("watched/history.json").read_text())["tasks"][1]["within"]
    assert [point["step"] for point in course] == [27, 34, 41, 48, 50]
    assert [course[-1]["old"], course[-1]["new"]] == results("watched")["accuracy_matrix"][1]
    assert not {"stability_gap", "forward_transfer"} & results("plain").keys()


def test_forward_transfer_is_the_gain_over_chance_before_a_task(scholar, no_report):
    scholar("train", *QUICK, "--scenario=domain", "--stream=rotated", "--degrees=0.01", "--tasks=2", "--out=run")
    first = results("run")["accuracy_matrix"][0][0]
    assert results("run")["forward_transfer"] == pytest.approx(first - 0.1, abs=0.01)


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=9, unique=True))
def test_the_interval_is_that_of_a_paired_t_test(differences):
    ours = confidence_interval(differences)
    theirs = stats.ttest_rel(differences, [0] * len(differences)).confidence_interval()
    assert (ours.mean - ours.margin, ours.mean + ours.margin) == pytest.approx(tuple(theirs))


class Poor(Mixture):
    def sample(self, conditions):
        return 0.1 * super().sample(conditions) + torch.rand(len(conditions), *self.spec.shape)


class Decaying(Mixture):
    """Only the latest two classes are themselves."""

    def sample(self, conditions):
        return super().sample(conditions.clamp(min=len(self.tones.real) - 2))


@pytest.mark.parametrize(
    ("fault", "part", "words"),
    [
        (f"--generator={__name__}:Poor", "lacked", "samples lacked"),
        (f"--generator={__name__}:Decaying", "lost", "have lost since"),
        ("--replay.weight=0.001", "solver", "the solver loses"),
    ],
)
def test_a_planted_fault_is_named_as_the_largest_part(scholar, no_report, monkeypatch, fault, part, words):
    monkeypatch.setattr("gr_framework.reports.page.Section.figure", lambda *_: None)
    monkeypatch.setattr("gr_framework.runs.quality._score_task", lambda *_: [])
    monkeypatch.setattr("gr_framework.evaluation.judge.JUDGE_STEPS", 1)
    scholar("train", *QUICK, "--solver.lr=0.02", "--replay.symmetry=0", "--tasks=2,2,2", fault, "--out=run")
    assert words in scholar("quality", "run", "--no-lpips", "--trust-code")
    assert words in Path("run/report.html").read_text().partition("<details")[0]
    causes = json.loads(Path("run/quality.json").read_text())["causes"]
    distance = causes["joint"] - results("run")["final_accuracy"]
    assert causes["lacked"] + causes["lost"] + causes["solver"] == pytest.approx(distance)
    assert causes[part] > 0.7 * distance > 0.1
