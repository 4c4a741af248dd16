import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.covariance import ShrunkCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import accuracy_on, digits, taught, tiny_scholar

from gr_framework import ScholarError
from solvers.discriminant import SHARPNESS

X, Y = digits(0, 1, 2)
TESTED = digits(0, 1, 2, part="test")[0]
SPLITS = {"joint": [np.arange(90)], "returning": np.split(np.arange(90), [1, 20, 45, 60])}


def flat(x):
    return x.reshape(len(x), -1) / 255


def learned(name, split):
    scholar = tiny_scholar(None, [], name)
    for rows in SPLITS[split]:
        scholar.learn(X[rows], Y[rows])
    return scholar


@pytest.mark.parametrize("split", SPLITS)
def test_slda_is_scikit_learns_lda_however_the_rows_arrive(split):
    lda = LinearDiscriminantAnalysis("lsqr", covariance_estimator=ShrunkCovariance(shrinkage=0.1)).fit(flat(X), Y)
    logits = learned("slda", split).classifier.scores(torch.tensor(flat(TESTED)).float(), torch.zeros(len(TESTED)))
    np.testing.assert_allclose(logits + np.log(1 / 3), lda.decision_function(flat(TESTED)), atol=1e-2)


@pytest.mark.parametrize("split", SPLITS)
def test_fecam_is_a_mahalanobis_distance_under_each_classs_shrunk_correlations(split):
    tested = flat(TESTED) / np.linalg.norm(flat(TESTED), axis=1, keepdims=True)
    logits = learned("fecam", split).classifier.scores(torch.tensor(flat(TESTED)).float(), torch.zeros(len(TESTED)))
    for label in range(3):
        rows, diagonal = flat(X)[label == Y], np.eye(64, dtype=bool)
        covariance, mean = np.cov(rows.T), rows.mean(0, keepdims=True)
        covariance += np.where(diagonal, covariance[diagonal].mean(), covariance[~diagonal].mean())
        correlations = covariance / np.sqrt(np.outer(covariance[diagonal], covariance[diagonal]))
        distances = cdist(tested, mean / np.linalg.norm(mean), "mahalanobis", VI=np.linalg.inv(correlations))
        np.testing.assert_allclose(logits[:, label] / -SHARPNESS, distances[:, 0] ** 2, rtol=1e-3)


@pytest.mark.parametrize("name", ["slda", "fecam"])
def test_single_rows_forgetting_and_rows_too_wide(name):
    scholar = taught(tiny_scholar(None, [], name), (0, 1), each=1)
    assert scholar.predict(digits(0, 1, each=1)[0]) == [0, 1]
    with pytest.raises(ScholarError, match="needs the data"):
        taught(scholar, (2, 3)).forget([1])
    scholar.drop([1])
    assert accuracy_on(scholar, 2, 3) > 0.8
    assert scholar.stored_real_samples == 1
    with pytest.raises(ScholarError, match="use an encoder"):
        tiny_scholar(None, [], name).learn(np.eye(2, 20_000), [0, 1])
