from pathlib import Path

import numpy as np
import torch
from support import Spy, accuracy_on, digits, make, results, taught, tiny_scholar
from torch.nn import functional as F

from gr_framework import Replay, check_solver
from gr_framework.runs.setup import set_up
from solvers.addons.separate import deviations, view_logits, view_losses
from solvers.quick_resnet import quarter_turns


def turning(**options):
    return make("solver", "quick-resnet", turns=True, cells=2, **options)


def test_turns_are_rotations_of_the_padded_image():
    x = torch.rand(2, 3, 4, 6)
    expected = [F.pad(x, (0, 0, 0, 2)).rot90(k, (2, 3)) for k in range(4)]
    assert torch.equal(quarter_turns(x), torch.stack(expected, 1).flatten(0, 1))
    check_solver(turning(steps=2), [(1, 9, 13)])


def test_a_class_logit_is_the_mean_of_its_matching_views():
    classifier = taught(tiny_scholar(None, ["separate"], turning(steps=2)), (0, 1, 2)).classifier
    output = classifier(torch.rand(5, 1, 8, 8), torch.zeros(5).long())
    matching = view_logits(classifier, output.features).diagonal(dim1=1, dim2=3)
    torch.testing.assert_close(matching.mean(2), output.logits)


def test_each_view_of_each_competing_class_is_a_class():
    logits, targets, competing = torch.randn(3, 4, 5, 4), torch.tensor([3, 4, 3]), torch.arange(5) >= 3
    joint = (4 * (targets[:, None] - 3) + torch.arange(4)).flatten()
    expected = F.cross_entropy(logits[:, :, 3:].reshape(12, 8), joint, label_smoothing=0.1, reduction="none")
    torch.testing.assert_close(view_losses(logits, targets, 0.1, competing), expected.view(3, 4).mean(1))


def test_deviations_are_from_the_class_mean():
    found = deviations(torch.tensor([[1.0], [7.0], [3.0]]), torch.tensor([0, 5, 0]))
    assert found.flatten().tolist() == [-1, 0, 1]


def test_old_classes_are_kept_and_a_lone_class_is_learned():
    solver = make("solver", "mlp", steps=100, lr=1e-2, batch_size=32, label_smoothing=0.1)
    addon = make("addon", "separate", hold=0.1, compare=1)
    scholar = taught(tiny_scholar("mixture", [addon], solver, replay=Replay(symmetry=0.3)), (0, 1), (2, 3), (4,))
    assert min(accuracy_on(scholar, *task) for task in ((0, 1), (2, 3), (4,))) > 0.7
    assert scholar.stored_real_samples == 0


def test_classes_that_come_back_are_not_held():
    scholar, spy = taught(tiny_scholar("mixture", ["separate"]), (0, 1)), Spy()
    scholar.learn(*digits(0, 1), spy)
    assert spy.losses["solver"][-1].keys() == {"own", "compare"}


def test_small_colour_pixels_get_this_recipe(scholar, no_report):
    x = np.random.default_rng(0).integers(256, size=(24, 8, 8, 3), dtype=np.uint8)
    np.savez("small.npz", x_train=x, y_train=np.arange(24) % 4, x_test=x[:4], y_test=np.arange(4))
    quick = "--solver.steps=2", "--solver.first_steps=2", "--solver.channels=4"
    scholar("train", "--data=small.npz", "--encoder=none", "--tasks=2", "--out=run", *quick)
    assert "colour-pixels" in Path("run/config.yaml").read_text()
    assert results("run")["stored_real_samples"] == 0
    for other in {"scenario": "task"}, {"solver": "cnn"}, {"addons": "ewc"}:
        assert set_up({"data": "small.npz", "encoder": "none", **other}).config.run.preset == "pixels"


def test_predictions_leave_out_half_of_each_tasks_confidence():
    scholar, confidences = tiny_scholar("mixture", ["separate"]), []
    for task in (0, 1), (2, 3):
        x, y = digits(*task, each=32)
        logits = taught(scholar, task, each=32).solver(torch.tensor(x)[:, None] / 255).detach()
        confidences += 2 * [logits[range(64), y].mean()]
    torch.testing.assert_close(scholar.predict_proba(x), (logits - torch.stack(confidences) / 2).softmax(1))
