"""The contracts that built-in components and strangers' share."""

import numpy as np
import pytest
import torch
from support import ADDONS, QUICK, SCRIPT, SOLVERS, digits, make, same_scholar, taught, tiny_scholar
from torch import nn

import gr_framework
from gr_framework import (
    Addon,
    ClosedFormSolver,
    Encoder,
    ExemplarKeeper,
    Monitor,
    Replay,
    Rows,
    Scholar,
    ScholarError,
    Solver,
    check_addon,
    check_encoder,
    check_solver,
    registry,
)

SHAPES = [(3, 8, 8), (1, 9, 13), (12,)]


@pytest.mark.parametrize("name", SOLVERS)
def test_built_in_solvers_conform(name):
    steps = {"steps": 2} if "steps" in registry.find("solver", name).Config.model_fields else {}
    options = {
        "network": {"module": nn.Sequential(nn.Flatten(), nn.LazyLinear(4))},
        "timm-net": {"model": "test_resnet", "pretrained": False, "size": 32, "batch_size": 4},
    }
    check_solver(make("solver", name, **steps, **options.get(name, {})), SHAPES)


@pytest.mark.parametrize("name", ADDONS)
def test_built_in_addons_conform(name):
    check_addon(make("addon", name), SHAPES)


@pytest.mark.parametrize("name", registry.installed("encoder"))
def test_built_in_encoders_conform(name, hub):
    options = {"timm": {"model": "test_resnet", "size": 32}, "trained": {"steps": 2}}.get(name, {})
    check_encoder(make("encoder", name, **options), SHAPES[1:])


class Plain(Solver):
    def build(self, spec):
        self.layer = nn.Linear(spec.size, 16)
        return 16

    def features(self, x):
        return self.layer(x.flatten(1)).relu()


class Leaky(Plain):
    def features(self, x):
        return 50 * (super().features(x) - super().features(x).mean(0))


class Hoarder(Addon):
    def end_task(self, lesson):
        self.register_buffer("kept", lesson.rows.x[:3])


class Liar(Encoder):
    def build(self, spec):
        self.register_buffer("scale", torch.ones(()))
        return spec

    def forward(self, x):
        return x - x.mean(0)


@pytest.mark.parametrize(
    ("check", "component", "duty"),
    [
        (check_solver, Leaky(steps=2), "alike in any batch"),
        (check_addon, Hoarder(), "stored_real_samples"),
        (check_encoder, Liar(), "alike in any batch"),
    ],
)
def test_the_checks_can_fail(check, component, duty):
    with pytest.raises(AssertionError, match=duty):
        check(component, [(12,)])


def test_a_solver_needs_only_features_of_x():
    check_solver(Plain(steps=2), [(12,)])
    assert taught(tiny_scholar("mixture", ["ewc"], Plain(steps=2)), (0, 1), (2, 3)).classes == [0, 1, 2, 3]


def test_a_closed_form_refuses_add_ons_and_training_options():
    assert issubclass(registry.find("solver", "nearest-mean"), ClosedFormSolver)
    with pytest.raises(ScholarError, match="ewc acts on gradient steps"):
        Scholar(None, "nearest-mean", ["ewc"])
    with pytest.raises(ScholarError, match="unknown option"):
        make("solver", "nearest-mean", steps=3)


def test_nearest_mean_is_its_closed_form_in_any_order():
    x, y = digits(0, 1, 2, 3)
    rows = torch.tensor(x).flatten(1).double()
    means = torch.stack([rows[y == label].mean(0) for label in range(4)])
    expected = torch.cosine_similarity((rows - rows.mean(0))[:, None], means - rows.mean(0), dim=2).argmax(1)
    shuffled = Scholar(None, "nearest-mean")
    for part in np.array_split(np.random.default_rng(0).permutation(len(y)), 5):
        shuffled.learn(x[part], y[part])
    assert (
        shuffled.predict(x) == taught(Scholar(None, "nearest-mean"), (3,), (0, 2), (1,)).predict(x) == expected.tolist()
    )


def test_extras_are_padded_with_nan():
    plain = Rows(torch.zeros(1, 2), torch.zeros(1, dtype=torch.long))
    joined = Rows.join([plain, plain.with_extras(z=torch.ones(1, 2)), plain.with_extras(z=torch.ones(1, 3))])
    assert joined.extras["z"].nan_to_num(9).tolist() == [[9, 9, 9], [1, 1, 9], [1, 1, 1]]


class Sums(ExemplarKeeper):
    """Stores each row's sum beside it."""

    def extras(self, lesson, rows):
        return {"sum": rows.as_floats().x.flatten(1).sum(1)}

    def loss(self, step):
        self.batch = step.batch
        return {}


@pytest.mark.parametrize("exemplars", ["replay", "merge"])
def test_a_batch_knows_each_rows_source_and_extras(tmp_path, exemplars):
    replay = Replay(share=0.5, symmetry=0.25, exemplars=exemplars)
    taught(tiny_scholar("mixture", [Sums(budget=60)], replay=replay), (0, 1)).save(tmp_path)
    batch = taught(Scholar.load(tmp_path, trust_code=True), (2, 3)).addons[0].batch
    assert torch.equal(batch.old, batch.targets < 2)
    assert batch.generated.sum() == batch.mix.generated_new + batch.mix.generated_old > 0
    assert batch.stored.any()
    assert torch.equal(batch.extras["sum"].isnan(), ~batch.stored)
    torch.testing.assert_close(batch.extras["sum"][batch.stored], batch.x[batch.stored].flatten(1).sum(1))


@pytest.mark.parametrize(
    ("generator", "addons", "solver"),
    [("vae", ["icarl"], "cnn"), ("vae", ["bic"], "cnn"), (None, ["bic"], "cnn"), ("vae", [], "nearest-mean")],
)
def test_a_monitor_can_predict_in_mid_task_and_changes_nothing(generator, addons, solver):
    class Peek(Monitor):
        def on_step(self, phase, step, steps):
            shapes.add(tuple(watched.predict_proba(digits(0, each=1)[0]).shape))

    watched, shapes = tiny_scholar(generator, addons, solver), set()
    if solver == "nearest-mean":
        taught(watched, (0, 1))
    else:
        watched.learn(*digits(0, 1), Peek())
    watched.learn(*digits(2, 3), Peek())
    assert (1, 4) in shapes
    assert same_scholar(watched, taught(tiny_scholar(generator, addons, solver), (0, 1), (2, 3)))


def test_components_say_which_options_may_change():
    scholar = taught(tiny_scholar("vae", ["ewc"]), (0, 1))
    scholar.adopt(tiny_scholar(make("generator", "vae", distill_strength=3), [make("addon", "ewc", strength=2)]))
    assert (scholar.generator.config.distill_strength, scholar.addons[0].config.strength) == (3, 2)
    with pytest.raises(ScholarError, match=r"cannot change generator\.latent"):
        scholar.adopt(tiny_scholar(make("generator", "vae", latent=5), ["ewc"]))


def test_from_accepts_another_distill_strength(scholar, no_report):
    np.savez("more.npz", x_train=digits(2)[0], y_train=["two"] * 30)
    taught(tiny_scholar("vae"), (0, 1)).save("v1")
    scholar("train", "--from=v1", "--data=more.npz", "--vae.distill_strength=3", "--out=v2")
    assert Scholar.load("v2").generator.config.distill_strength == 3


@pytest.mark.parametrize("size", ["100000,100000", "8,100000000000"])
def test_a_mistyped_size_is_refused(scholar, size):
    assert "make it smaller" in scholar("train", *QUICK, f"--mlp.hidden={size}", code=2)


def test_every_public_name_is_on_the_api_page():
    page = (SCRIPT.parents[1] / "docs/api.md").read_text()
    assert [name for name in gr_framework.__all__ if not hasattr(gr_framework, name) or f"`{name}" not in page] == []
