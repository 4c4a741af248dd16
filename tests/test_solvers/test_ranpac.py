import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from support import accuracy_on, digits, make, taught, tiny_scholar

from gr_framework import ScholarError
from solvers.ranpac import SHARPNESS


@pytest.mark.parametrize("tasks", [[(0, 1, 2, 3)], [(3,), (1, 2), (0,)]])
def test_any_order_and_split_gives_scikit_learns_joint_ridge_regression(tasks):
    scholar = taught(tiny_scholar(None, [], make("solver", "ranpac", features=600, ridge=0.1)), *tasks)
    (x, y), tested = digits(0, 1, 2, 3), digits(0, 1, 2, 3, part="test")[0]
    features, tested = (scholar.solver.features(torch.tensor(rows) / 255) for rows in (x, tested))
    ridge = Ridge(0.1 * float(features.square().sum(1).mean()), fit_intercept=False)
    ridge.fit(features.double(), y[:, None] == np.array(scholar.classes))
    logits = scholar.solver.logits(tested, scholar.classifier) / SHARPNESS
    np.testing.assert_allclose(logits, ridge.predict(tested.double()), atol=1e-3)


def test_held_out_rows_choose_more_ridge_for_noisier_labels():
    x, y = digits(0, 1, 2, 3, each=60)
    clean, noisy = (tiny_scholar(None, [], make("solver", "ranpac", features=200)) for _ in range(2))
    clean.learn(x, y)
    noisy.learn(x, np.random.default_rng(0).permutation(y))
    assert clean.solver.ridge < noisy.solver.ridge
    assert clean.solver.counts.tolist() == [60] * 4


def test_a_class_can_be_forgotten_and_learned_again():
    scholar = taught(tiny_scholar(None, [], "ranpac"), (0, 1, 2))
    scholar.drop([0])
    assert accuracy_on(scholar, 1, 2) > 0.8
    assert taught(scholar, (0,), each=2).stored_real_samples == 2


def test_a_ridge_that_rounding_outweighs_is_refused():
    with pytest.raises(ScholarError, match=r"higher --ranpac\.ridge"):
        taught(tiny_scholar(None, [], make("solver", "ranpac", ridge=1e-20)), (0, 1), each=3)
