"""Users' own modules and timm's models as solvers."""

import copy
import re
from pathlib import Path

import pytest
import torch
from support import ADDONS, SCRIPT, accuracy_on, digits, make, same_scholar, same_state, taught, tiny_scholar
from torch import nn

from gr_framework import Network, Scholar, ScholarError
from gr_framework.components.blueprint import blueprint_of, from_blueprint
from gr_framework.components.network import looks_trained
from solvers.addons.ewc import EWC
from solvers.timm import TimmNet

BRIEF = {"steps": 2, "batch_size": 8}
TIMM = ("--solver", "timm-net", "--generator", "mixture", "--tasks=2", "--solver.steps=2", "--solver.batch_size=8")
TEST_RESNET = ("--timm-net.model=test_resnet", "--timm-net.size=16")
X = digits(0, 1, 2, 3, each=5)[0]


class Own(nn.Module):
    """Has a frozen layer, a bare parameter, and statistics that its `train` keeps still."""

    def __init__(self, width=12, activation=torch.relu):
        super().__init__()
        self.fixed, self.norm, self.head = nn.Linear(64, width), nn.BatchNorm1d(width), nn.Linear(width, 10)
        self.scale, self.activation = nn.Parameter(torch.tensor(1.0)), activation
        self.fixed.requires_grad_(False)

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()

    def forward(self, x):
        return self.scale * self.head(self.activation(self.norm(self.fixed(x.sub_(0.5).flatten(1)))))


class Returning(nn.Module):
    def __init__(self, result):
        super().__init__()
        self.result = result

    def forward(self, x):
        return self.result(self, x.flatten(1))


def vit():
    from timm.models.vision_transformer import VisionTransformer

    return VisionTransformer(8, 8, 1, num_classes=0, embed_dim=32, depth=1, num_heads=2, mlp_ratio=1)


def resnet():
    from torchvision.models.resnet import BasicBlock, ResNet

    model = ResNet(BasicBlock, [1, 1, 1, 1])
    model.conv1 = nn.Conv2d(1, 64, 3, bias=False)
    model.layer2 = model.layer3 = model.layer4 = model.fc = nn.Identity()
    return model


@pytest.mark.parametrize(("generator", "ewc"), [("mixture", False), (None, True), ("mixture", True)])
@pytest.mark.parametrize("build", [vit, resnet])
def test_a_vit_and_a_resnet_learn_and_reload(tmp_path, build, generator, ewc):
    torch.manual_seed(0)
    solver = Network(build(), steps=60 if build is vit else 25, batch_size=16, lr=1e-2, backbone_lr=3e-3)
    addons = [EWC(samples=16)] * ewc
    scholar = taught(tiny_scholar(generator, addons, solver, scenario="class" if generator else "task"), (0, 1), (2, 3))
    assert accuracy_on(scholar, 0, 1, task=1) > 0.7 and accuracy_on(scholar, 2, 3, task=2) > 0.7
    scholar.save(tmp_path)
    assert torch.equal(Scholar.load(tmp_path, solver=build()).predict_proba(X, 1), scholar.predict_proba(X, 1))


def test_the_module_is_copied_and_its_train_and_frozen_parameters_hold(tmp_path):
    module = Own()
    original = copy.deepcopy(module)
    scholar = taught(tiny_scholar("mixture", ["ewc", "lwf"], Network(module, weight_decay=0.1, **BRIEF)), (0, 1))
    scholar.save(tmp_path)
    loaded = Scholar.load(tmp_path, solver=Own().requires_grad_())
    with pytest.raises(ScholarError):
        scholar.learn(torch.randn(4, 3), [2, 2, 3, 3])
    assert same_scholar(taught(scholar, (2, 3)), taught(loaded, (2, 3)))
    assert same_state(module, original) and same_state(loaded.solver.body.fixed, original.fixed)
    assert not loaded.solver.body.norm.running_mean.any() and loaded.solver.body.scale != 1


def test_a_module_that_writes_into_its_input_leaves_the_rows_alone():
    x, y = torch.rand(8, 1, 8, 8), [0, 1] * 4
    scholar, before = Scholar(None, Network(Own(), **BRIEF)), x.clone()
    scholar.learn(x, y)
    assert torch.equal(scholar.predict_proba(x), scholar.predict_proba(x)) and torch.equal(x, before)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (None, r"solver=module"),
        (Own(width=5), "fixed.weight"),
        (Own(activation=torch.tanh), "other features"),
        (nn.Flatten(), "does not fit"),
    ],
)
def test_loading_needs_the_same_module(tmp_path, module, cause):
    taught(Scholar(None, Network(Own(), **BRIEF)), (0, 1)).save(tmp_path)
    with pytest.raises(ScholarError, match=cause) as error:
        Scholar.load(tmp_path, solver=module)
    assert "\n" not in str(error.value)


def test_a_chain_of_standard_layers_loads_unaided(scholar, refused):
    block = nn.Sequential(nn.Conv2d(1, 4, 3, padding="same"), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2))
    module = nn.Sequential(block.requires_grad_(False), nn.Flatten(), nn.Linear(64, 200), nn.Dropout(0.1))
    trained = taught(tiny_scholar("mixture", solver=Network(module, **BRIEF)), (0, 1))
    trained.save("run")
    assert same_scholar(taught(Scholar.load("run"), (2, 3)), taught(trained, (2, 3)))
    assert "--solver mlp" in refused("distill", "run", "--out", "same")
    scholar("distill", "run", "--out", "small", "--solver", "mlp", "--distill.steps=2")


def test_the_documented_plug_in_trains_and_loads(scholar, no_report):
    (code,) = re.findall(r"# my_net.py\n(.*?)```", (SCRIPT.parents[1] / "docs/networks.md").read_text(), re.S)
    Path("my_net.py").write_text(f"from torch.nn import Flatten as MyNet\n{code}")
    scholar("train", *TIMM[2:], "--solver", "my_net:Mine", "--out", "run")
    assert len(Scholar.load("run", trust_code=True).classes) == 10


def test_a_blueprint_is_exact_or_absent():
    layer, hooked = nn.Linear(2, 2), nn.ReLU()
    hooked.register_forward_hook(lambda *_: None)
    impostor = type("ReLU", (nn.Module,), {})()
    for module in (nn.Sequential(layer, layer), hooked, impostor, nn.AvgPool2d(2, ceil_mode=True), Own()):
        assert blueprint_of(module) is None
    for text in ("print(1)", "Linear(len('ab'), 2)", "torch.nn.ReLU()", "Linear(2", "Linear()"):
        with pytest.raises(ScholarError, match="not a chain"):
            from_blueprint(text)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (nn.Module(), "forward"),
        (nn.LazyBatchNorm2d(), "run it on one batch"),
        (nn.Conv2d(3, 4, 3), r"shape \(2, 1, 8, 8\).*3 channels"),
        (nn.Linear(8, 4).double(), "float64"),
        (Returning(lambda net, x: None), "returns nothing"),
        (Returning(lambda net, x: {"features": x}), "returns a dict"),
        (Returning(lambda net, x: (x, x) if net.training else x), "in training mode.*tuple"),
        (Returning(lambda net, x: x.sum(1)), r"shape \(2,\)"),
        (Returning(lambda net, x: x[:, :0]), r"shape \(2, 0\)"),
        (Returning(lambda net, x: x.T), r"shape \(64, 2\)"),
        (Returning(lambda net, x: x.long()), "int64"),
        (Returning(torch.ones(1, requires_grad=True) * 2), "cannot be copied"),
    ],
)
def test_a_wrong_module_gets_one_line(module, cause):
    with pytest.raises(ScholarError, match=cause) as error:
        taught(Scholar(None, module), (0, 1))
    assert "\n" not in str(error.value)


def test_lazy_layers_and_feature_maps_are_taken(tmp_path):
    scholar = taught(Scholar(None, Network(nn.LazyConv2d(2, 3), **BRIEF)), (0, 1))
    scholar.save(tmp_path)
    loaded = Scholar.load(tmp_path, solver=nn.LazyConv2d(2, 3))
    assert loaded.solver.head.weight.shape == (2, 72) and same_scholar(scholar, loaded)


@pytest.mark.parametrize("addon", ADDONS)
def test_every_add_on_works_or_says_why_not(tmp_path, addon):
    scholar = tiny_scholar(None, [addon], Network(Own(), **BRIEF), scenario="task" if addon == "hat" else "class")
    if addon == "hat":
        with pytest.raises(ScholarError, match="chain of hidden layers"):
            taught(scholar, (0, 1))
        return
    taught(scholar, (0, 1), (2, 3), each=12).save(tmp_path)
    assert torch.equal(Scholar.load(tmp_path, solver=Own()).predict_proba(X), scholar.predict_proba(X))


def test_ewc_is_gentler_on_a_module_unless_told():
    scholars = [tiny_scholar(None, [ewc], Network(Own(), **BRIEF)) for ewc in (EWC(), EWC(strength=1e6))]
    assert [taught(scholar, (0, 1)).addons[0].config.strength for scholar in scholars] == [30, 1e6]


def test_finetune_fc_moves_only_linear_layers():
    scholar = taught(tiny_scholar(None, ["finetune-fc"], Network(vit(), **BRIEF)), (0, 1))
    before = copy.deepcopy(scholar.solver.body.state_dict())
    after = taught(scholar, (2, 3)).solver.body.state_dict()
    moved = {name.split(".")[2] for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"attn", "mlp"}


def test_trained_weights_get_a_gentle_rate(tmp_path):
    def first_step(module, **options):
        """Adam's first step is as long as the learning rate."""
        solver = Network(module, steps=1, schedule="constant", lr=4e-3, **options)
        moved = taught(Scholar(None, solver), (0, 1)).solver.body.pos_embed - module.pos_embed
        return pytest.approx(moved.abs().max().item(), rel=0.01)

    trained = taught(Scholar(None, Network(vit(), **BRIEF)), (0, 1)).solver.body
    assert [first_step(vit()), first_step(trained), first_step(trained, backbone_lr=0.02)] == [1e-3, 1e-4, 0.02]
    assert not any(map(looks_trained, (resnet(), Own(), nn.ConvTranspose2d(2, 9, 1), nn.Embedding(3, 3))))


def test_timm_weights_are_fetched_once_and_frozen_stages_stay(scholar, no_report, hub):
    scholar("train", *TIMM, *TEST_RESNET, "--timm-net.frozen=2", "--out", "run")
    first, last = (Scholar.load("run", task).solver.body.model for task in (1, 2))
    assert hub == ["test_resnet"]
    assert same_state(first.layer1, last.layer1) and not last.bn1.running_mean.any()
    assert not same_state(first.layer2, last.layer2)
    scholar("distill", "run", "--out", "small", "--solver", "mlp", "--distill.steps=2")
    assert Path("small/results.json").exists()


def test_timm_starts_from_the_fetched_weights(monkeypatch):
    import timm

    create, fetched = timm.create_model, timm.create_model("test_resnet", num_classes=0)
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained, **o: fetched if pretrained else create(name, **o)
    )
    scholar = taught(Scholar(None, TimmNet(model="test_resnet", size=16, frozen=5, **BRIEF)), (0, 1))
    assert same_state(scholar.solver.body.model, fetched)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 20, 70), (5, 8, 8)])
def test_timm_takes_any_channels_and_sizes(shape):
    scholar = Scholar(None, make("solver", "timm-net", model="test_vit", pretrained=False, **BRIEF))
    scholar.learn(x := torch.rand(4, *shape), [0, 0, 1, 1])
    assert scholar.predict_proba(x).isfinite().all() and scholar.solver.body.size == (96 if shape[0] == 3 else 64)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--timm-net.model=resnet19",), "no model 'resnet19'"),
        (("--timm-net.model=resnet18.unheard_of",), "unheard_of"),
        (("--timm-net.model=test_vit", "--timm-net.size=8"), "cannot take timm-net.size=8"),
        ((*TEST_RESNET, "--timm-net.frozen=9"), "5 stages"),
        (TEST_RESNET, "pretrained=false"),
    ],
)
def test_timm_refusals(scholar, flags, cause):
    assert cause in scholar("train", *TIMM, *flags, code=2).splitlines()[-1]
