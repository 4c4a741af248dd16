import numpy as np
import pytest
from support import accuracy_on, digits, make, results, taught, tiny_scholar

from gr_framework import Scholar
from solvers.mlp import MLP

SKILLED = {"steps": 60, "lr": 2e-2}


def test_the_likelihood_picks_the_permutation_so_nothing_is_forgotten(scholar, no_report):
    small = "--experts.steps=150", "--experts.lr=2e-2", "--experts.hidden=32"
    scholar("train", "--preset=permuted-mnist", "--data=digits", "--tasks=3", "--eval-every=150", *small, "--out=run")
    matrix = results("run")["accuracy_matrix"]
    assert results("run")["components"]["solver"] == ["experts"]
    assert min(matrix[-1]) > 0.9
    assert matrix[-1][0] == pytest.approx(matrix[0][0], abs=0.005)


@pytest.mark.parametrize("settings", [{"addons": "si"}, {"generator": "none"}, {"replay": {"share": 0.5}}])
def test_the_preset_trains_one_network_where_experts_do_not_suit(settings):
    assert isinstance(Scholar.from_preset("permuted-mnist", **settings).solver, MLP)


def test_a_class_that_comes_back_is_the_sum_of_its_experts(tmp_path):
    taught(tiny_scholar("mixture", solver=make("solver", "experts", **SKILLED)), (0, 1), (1, 2)).save(tmp_path)
    scholar = Scholar.load(tmp_path)
    assert accuracy_on(scholar, 0, 1, 2) > 0.9
    scholar.forget(0)
    assert accuracy_on(scholar, 1, 2) > 0.9


def test_in_task_il_the_given_task_decides():
    scholar = tiny_scholar("mixture", solver=make("solver", "experts", **SKILLED), scenario="task")
    taught(scholar, (0, 1), (2, 3))
    assert accuracy_on(scholar, 0, 1, task=1) > 0.9
    assert np.isin(scholar.predict(digits(0, 1)[0], task=2), (2, 3)).all()
