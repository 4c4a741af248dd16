"""Runs and their results from Python."""

from pathlib import Path

import pytest
import torch
from support import digits, results, same_scholar
from torch import nn

from generators.mixture import Mixture
from gr_framework import Evaluator, Scholar, ScholarError, train
from solvers.addons.l2 import L2

SETTINGS = {"solver": "mlp", "mlp": {"steps": 5, "hidden": 8}}


def test_objects_stand_for_names_and_files(scholar, no_report):
    x, y = digits(0, 1, 2, 3)
    named = {"generator": "mixture", "mixture": {"rank": 2}, "addons": "l2"}
    train("named", data=[(x[:60], y[:60]), (x[60:], y[60:])], **named, **SETTINGS)
    tasks = [torch.utils.data.TensorDataset(torch.tensor(x[rows]), torch.tensor(y[rows])) for rows in (y < 2, y >= 2)]
    train("objects", data=tasks, generator=Mixture(rank=2), addons=[L2()], **SETTINGS)
    assert same_scholar(Scholar.load("named"), Scholar.load("objects"))
    with pytest.raises(ScholarError, match="L2 is no generator"):
        train(data=(x, y), generator=L2())


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(64, 8)

    def forward(self, x):
        return self.layer(x.flatten(1)).relu()


def test_a_run_of_a_plain_module_resumes_with_that_module_alone(scholar, no_report, monkeypatch):
    module = Features()
    settings = {"tasks": 2, "generator": None, "solver.steps": 3}
    whole = train("run", solver=module, **settings)
    Path("run/results.json").unlink(), Path("run/checkpoints/task-002.json").unlink()
    assert train("run", solver=module, **settings)["accuracy_matrix"] == whole["accuracy_matrix"]
    with pytest.raises(ScholarError, match="other code or weights"):
        train("run", solver=Features(), **settings)

    x, y = digits(0, 1)
    more = train("next", parent="run", data=(x[..., ::-1], y + 10), solver=Features())
    assert more["classes"] == list(range(12))

    monkeypatch.setattr(Features, "forward", lambda self, x: self.layer(x.flatten(1)).tanh())
    with pytest.raises(ScholarError, match="other code or weights"):
        train("run", solver=module, **settings)


def test_a_loop_of_learn_calls_gets_the_results_of_a_run(scholar, no_report):
    run = train("run", preset="digits", generator="mixture", tasks=[2, 2], **SETTINGS)
    learner = Scholar.from_preset("digits", generator="mixture", **SETTINGS)
    evaluator = Evaluator(learner, data="digits", scored_on="held-out")
    for labels in ((0, 1), (2, 3)):
        learner.learn(*digits(*labels, each=None))
        evaluator.add_task(*digits(*labels, each=None, part="test"))
    assert evaluator.report("loop").stat().st_size
    shared = results("loop").keys() - {"seconds", "warnings"}
    assert {key: run[key] for key in shared} == {key: evaluator.results[key] for key in shared}
    assert {"accuracy_matrix", "forgetting", "task_classes"} <= shared
    with pytest.raises(ScholarError, match="call `learn` first"):
        evaluator.add_task(*digits(0))
    with pytest.raises(ScholarError, match="holds a run"):
        evaluator.report("run")


def test_a_loop_measures_forward_transfer_in_domain_il():
    learner = Scholar(None, "nearest-mean", scenario="domain")
    evaluator = Evaluator(learner)
    (x, y), (test_x, test_y) = digits(0, 1, 7, 8), digits(0, 1, 7, 8, each=10, part="test")
    learner.learn(x[:60], y[:60])
    evaluator.add_task(test_x[:20], test_y[:20])
    unmet = learner.score(test_x[20:], test_y[20:] % 2)
    learner.learn(x[60:], y[60:] % 2)
    evaluator.add_task(test_x[20:], test_y[20:] % 2)
    assert evaluator.results["forward_transfer"] == pytest.approx(unmet - 1 / 2)
