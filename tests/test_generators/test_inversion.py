import numpy as np
import pytest
import torch
from support import Spy, accuracy_on, digits, make, taught, tiny_scholar
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

from generators.inversion import mismatch
from gr_framework import Replay, Scholar, ScholarError, seeded

SHAPE = (1, 8, 8)
QUICK = {
    "inversion": {"steps": 60, "channels": 4, "batch_size": 32, "lr": 2e-2, "mixed_precision": False},
    "solver.steps": 60,
    "solver.batch_size": 32,
    "solver.lr": 2e-2,
    "solver.mixed_precision": False,
}


def convolutional(outputs):
    body = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 32), nn.BatchNorm1d(32)
    return nn.Sequential(*body, nn.ReLU(), nn.Linear(32, outputs))


@pytest.fixture(scope="module")
def outsider():
    """Trained on four digits with plain torch."""
    x, y = map(torch.tensor, digits(0, 1, 2, 3, each=60))
    with seeded("outsider"):
        module = convolutional(4)
    for _ in range(40):
        loss = F.cross_entropy(module(x[:, None] / 255), y)
        for parameter, gradient in zip(
            module.parameters(), torch.autograd.grad(loss, module.parameters()), strict=True
        ):
            parameter.data -= 0.3 * gradient
    return module.eval()


def test_the_mismatch_is_a_divergence_of_gaussians():
    layer, x = nn.BatchNorm2d(3, eps=1e-12), 2 * torch.randn(6, 3, 4, 4) + 1
    found = Normal(x.mean((0, 2, 3)), x.std((0, 2, 3), correction=0))
    torch.testing.assert_close(mismatch(layer, x), kl_divergence(Normal(0.0, 1.0), found).mean())


def test_it_stores_nothing_and_replays_only_what_the_solver_knows():
    scholar, spy = taught(tiny_scholar("inversion", solver="cnn", replay=Replay(symmetry=0.5)), (0, 1)), Spy()
    scholar.sample(2)
    scholar.learn(*digits(2, 3), spy)
    assert (spy.mix["generated_old"], spy.mix["generated_new"]) == (8, 0)
    assert scholar.sample(2, label=3).shape == (2, *SHAPE)
    assert not scholar.generator.state_dict()


def test_an_outside_classifier_predicts_as_it_did_and_gains_classes(outsider, scholar, no_report):
    x = digits(0, 1, 2, 3)[0]
    adopted = Scholar.from_classifier(outsider, range(4), SHAPE, device="cpu", **QUICK)
    torch.testing.assert_close(adopted.predict_proba(x), outsider(torch.tensor(x)[:, None] / 255).softmax(1))
    assert np.mean(outsider(adopted.sample(50, label=2)).argmax(1).numpy() == 2) > 0.9
    adopted.save("old")
    np.savez("new.npz", **dict(zip(("x_train", "y_train"), digits(4, 5, each=80), strict=True)))
    scholar("train", "--from=old", "--data=new.npz", "--out=both")
    both = Scholar.load("both")
    assert min(accuracy_on(both, 0, 1, 2, 3), accuracy_on(both, 4, 5)) > 0.75


@pytest.mark.parametrize(
    ("module", "classes", "shape", "fault"),
    [
        (convolutional(3), "ab", SHAPE, "has 3 outputs"),
        (convolutional(2), "aa", SHAPE, "twice"),
        (convolutional(2), "ab", (8, 8), "channels, height, width"),
        (convolutional(2), "ab", (3, 8, 8), "cannot take images"),
        (convolutional(2).append(nn.Softmax(1)), "ab", SHAPE, "raw logits"),
        (nn.Sequential(nn.Conv2d(1, 2, 8), nn.Flatten()), "ab", SHAPE, "no nn.Linear"),
    ],
)
def test_a_module_that_is_no_such_classifier_is_refused(module, classes, shape, fault):
    with pytest.raises(ScholarError, match=fault):
        Scholar.from_classifier(module, list(classes), shape)


def test_what_cannot_be_inverted_is_refused():
    with pytest.raises(ScholarError, match="only inversion"):
        Scholar.from_classifier(convolutional(2), [0, 1], SHAPE, generator="vae")
    with pytest.raises(ScholarError, match="needs a network"):
        tiny_scholar("inversion", solver="nearest-mean")
    with pytest.raises(ScholarError, match="not vectors"):
        tiny_scholar(make("generator", "inversion")).learn(np.eye(4), [0, 0, 1, 1])
