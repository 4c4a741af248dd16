"""The membership audit finds a leak where there is one, and only there."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu
from support import digits, make, taught, tiny_scholar

from gr_framework.evaluation.membership import auc, audit, with_interval
from gr_framework.reports.audit import audit_finding


def noise(classes, each, features=48):
    y = np.repeat(np.arange(classes), each)
    return torch.randn(len(y), features).numpy() + np.eye(features, dtype=np.float32)[y] * 4, y


def by_condition(scholar, x, y):
    return {label: scholar.encode(x[y == label]).values for label in np.unique(y).tolist()}


def test_the_auc_is_the_rank_statistic():
    torch.manual_seed(0)
    higher, lower = torch.randint(6, (30,)), torch.randint(5, (11,))
    assert auc(higher, lower) == pytest.approx(mannwhitneyu(higher, lower).statistic / 330)


@pytest.mark.parametrize(("shift", "sizes"), [(0, [(8, 2)]), (1, [(20, 5)] * 3), (3, [(10, 3)])])
def test_the_interval_holds_the_true_auc_about_as_often_as_it_says(shift, sizes):
    torch.manual_seed(0)
    true, held = float(torch.special.ndtr(torch.tensor(shift / 2**0.5))), []
    for _ in range(200):
        found = with_interval(np.mean([auc(torch.randn(m) + shift, torch.randn(n)) for m, n in sizes]), sizes)
        held.append(found["low"] <= true <= found["high"])
    assert np.mean(held) > 0.92


def test_it_finds_small_classes_and_nothing_between_two_unseen_sets():
    torch.manual_seed(0)
    scholar, (learned, unseen, others) = tiny_scholar("mixture", solver="bayes"), (noise(4, 10) for _ in range(3))
    scholar.learn(*learned)
    leak, none = (audit(scholar, by_condition(scholar, *x), by_condition(scholar, *unseen)) for x in (learned, others))
    assert leak["mean"]["span"]["auc"] > 0.95 and all(each["low"] > 0.5 for each in leak["mean"].values())
    assert all(each["low"] < 0.5 < each["high"] for each in none["mean"].values())
    assert "can be told" in audit_finding(leak) and "no clear leak" in audit_finding(none)


@pytest.mark.parametrize("generator", ["vae", "gan"])
def test_a_generator_without_a_likelihood_is_audited_by_its_samples(generator):
    scholar = taught(tiny_scholar(generator, solver=make("solver", "mlp", steps=1)), (0, 1), each=8)
    rows = (by_condition(scholar, *digits(0, 1, each=8, part=part)) for part in ("train", "test"))
    assert list(audit(scholar, *rows)["mean"]) == ["nearest", "span", "solver"]


def test_a_run_that_learned_its_hold_out_is_audited_on_a_twin_or_with_other_rows(
    scholar, refused, no_report, monkeypatch
):
    monkeypatch.setattr("gr_framework.reports.page.Section.figure", lambda *_: None)
    torch.manual_seed(0)
    (x, y), (other_x, other_y) = noise(3, 12), noise(2, 6)
    np.savez("own", x_train=x[:-9], y_train=y[:-9])
    np.savez("other", x_train=np.concatenate([other_x, x[:5]]), y_train=np.concatenate([other_y, y[:5]]))
    scholar("train", "--data=own.npz", "--generator=none", "--solver=nearest-mean", "--out=run")

    printed = scholar("quality", "run")
    assert "a second one" in printed and "1 of the classes are left out" in printed
    found = json.loads(Path("run/quality.json").read_text())["audit"]
    assert [row["learned"] + row["unseen"] for row in found["classes"]] == [12, 12]

    assert "Learned rows can be told" in scholar("quality", "run", "--unseen=other.npz")
    found = json.loads(Path("run/quality.json").read_text())["audit"]
    assert not found["on_twin"] and [row["unseen"] for row in found["classes"]] == [6, 6]
    assert "What it leaks" in Path("run/report.html").read_text()
    assert "no new rows" in refused("quality", "run", "--unseen=own.npz")
