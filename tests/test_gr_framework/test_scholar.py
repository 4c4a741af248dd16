import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from support import ADDONS, GENERATORS, accuracy_on, digits, make, same_scholar, same_state, taught, tiny_scholar

from gr_framework import Addon, Replay, ScholarError


def able(generator="mixture", **settings):
    return tiny_scholar(generator, solver=make("solver", "mlp", steps=120, lr=1e-2, batch_size=32), **settings)


def test_replay_keeps_what_fine_tuning_forgets():
    tasks = (0, 1), (2, 3), (4, 5)
    assert accuracy_on(taught(able(), *tasks, each=None), 0, 1) > 0.9
    assert accuracy_on(taught(able(None), *tasks, each=None), 0, 1) < 0.1


def test_a_lone_class_is_learned_and_old_head_rows_survive_growth():
    scholar = taught(able(), (0, 1, 2))
    head = copy.deepcopy(scholar.solver.head)
    head.grow(4)
    assert torch.equal(head.weight[:3], scholar.solver.head.weight)
    taught(scholar, (3,), (4, 5, 6, 7), each=None)
    assert scholar.classes == list(range(8))
    assert accuracy_on(scholar, 3) > 0.8


@pytest.mark.parametrize("generator", GENERATORS)
def test_the_same_seed_gives_identical_weights(generator):
    first = taught(tiny_scholar(generator), (0, 1), (2, 3))
    torch.manual_seed(123)
    before = torch.get_rng_state()
    assert same_scholar(first, taught(tiny_scholar(generator, seed=np.int64(0)), (0, 1), (2, 3)))
    assert torch.equal(before, torch.get_rng_state())
    assert not same_scholar(first, taught(tiny_scholar(generator, seed=1), (0, 1), (2, 3)))


def test_swapping_the_generator_changes_nothing_else():
    solvers = [
        taught(tiny_scholar(name, replay=Replay(share=0)), (0, 1), (2, 3)).solver for name in (None, "vae", "gan")
    ]
    assert same_state(solvers[0], solvers[1])
    assert same_state(solvers[0], solvers[2])


class Expiring:
    """Training data that raise on access once their task has ended."""

    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __array__(self, dtype=None, copy=None):
        assert self.values is not None, "an old task's data were read"
        return self.values


@pytest.mark.parametrize(("generator", "addon"), [(g, None) for g in GENERATORS] + [(None, a) for a in ADDONS])
def test_old_data_are_never_read_or_kept(generator, addon):
    scholar = tiny_scholar(generator, [addon] if addon else [], scenario="task" if addon == "hat" else "class")
    for labels in (0, 1), (2, 3), (4, 5):
        x, y = digits(*labels)
        data, alive = Expiring(x), weakref.ref(x)
        scholar.learn(data, y)
        data.values = x = None
        if alive() is not None:
            gc.collect()
        assert alive() is None
    assert scholar.classes == list(range(6))
    keepers = "rehearsal", "joint", "icarl", "bic", "topic", "agem", "der", "er-ace", "gdumb"
    assert (scholar.stored_real_samples > 0) == (addon in keepers)


def test_the_teacher_never_changes():
    teachers = []

    class Witness(Addon):
        def end_task(self, lesson):
            teachers.append(lesson.teacher)

    scholar = taught(tiny_scholar("vae", [Witness(), "lwf"], "cnn", replay=Replay(labels="soft")), (0, 1))
    before = copy.deepcopy(scholar)
    taught(scholar, (2, 3))
    assert same_state(teachers[-1].solver, before.solver)
    assert same_state(teachers[-1].generator, before.generator)
    assert not same_state(scholar.generator.decoder, before.generator.decoder)


@pytest.mark.parametrize("rows", [33, 5, 1])
@pytest.mark.parametrize("generator", GENERATORS)
def test_awkward_sizes_train_with_batch_norm(rows, generator):
    scholar = tiny_scholar(generator, solver=make("solver", "cnn", batch_size=32))
    for label in 0, 1:
        scholar.learn(*digits(label, each=rows))
    assert scholar.predict_proba(digits(0, each=1)[0]).isfinite().all()


class Poison(Addon):
    def loss(self, step):
        return {"poison": step.output.logits.sum() * (np.nan if (step.lesson.task, step.index) == (1, 6) else 0)}


def test_a_nan_names_task_and_step_and_leaves_the_scholar_as_it_was():
    scholar = taught(tiny_scholar("vae", [Poison()]), (0, 1))
    before = copy.deepcopy(scholar)
    with pytest.raises(ScholarError, match=r"'poison' is not finite in task 2, solver step 7;"):
        taught(scholar, (2, 3))
    assert scholar.classes == [0, 1]
    assert same_scholar(scholar, before)


def test_more_of_a_known_class_adds_no_output():
    scholar = able()
    for names, labels in ((["cat", "dog"], (0, 1)), (["ant"], (2,)), (["dog"], (1,))):
        scholar.learn(digits(*labels)[0], np.repeat(names, 30))
    assert scholar.classes == ["cat", "dog", "ant"]
    assert scholar.predict(digits(0, 1, 2, each=1)[0]) == ["cat", "dog", "ant"]


def test_vectors_are_sampled_in_the_users_units():
    x = torch.randn(400, 3) * torch.tensor([1e-3, 1, 1e3]) + torch.tensor([5, 0, -1e4])
    scholar = tiny_scholar("mixture")
    scholar.learn(x, ["a"] * 400)
    samples = scholar.sample(4000)
    torch.testing.assert_close(samples.std(0), x.std(0), rtol=0.1, atol=0)
    assert ((samples.mean(0) - x.mean(0)).abs() < 0.1 * x.std(0)).all()


@pytest.mark.parametrize("options", [{"optimiser": "sgd", "lr": 0.05, "schedule": "steps"}, {"mixed_precision": True}])
@pytest.mark.parametrize("solver", ["cnn", "resnet", "quick-resnet"])
def test_other_training_settings_learn(solver, options):
    scholar = tiny_scholar(solver=make("solver", solver, **{"steps": 60, "lr": 1e-2} | options))
    assert accuracy_on(taught(scholar, (0, 1)), 0, 1) > 0.85


def test_misuse_is_explained():
    with pytest.raises(ScholarError, match="not learned a task"):
        tiny_scholar().predict(digits(0)[0])
    scholar = taught(tiny_scholar("mixture", scenario="task"), (0, 1))
    with pytest.raises(ScholarError, match="needs the task"):
        scholar.predict(digits(0)[0])
    with pytest.raises(ScholarError, match=r"takes rows of shape \(1, 8, 8\)"):
        scholar.learn(np.zeros((4, 9, 9), np.uint8), [1] * 4)
    with pytest.raises(ScholarError, match="unknown class '7'"):
        scholar.sample(1, 7)
