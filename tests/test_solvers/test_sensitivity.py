"""Per-row gradients of awkward networks, against one backward pass for each row and term."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from gr_framework import ScholarError
from solvers.addons import layerwise, sensitivity
from solvers.addons.ewc import EWC
from solvers.addons.mas import squared_norm
from solvers.addons.sensitivity import mean_sensitivity
from solvers.addons.tracing import survey

SIZE = 4  # of every axis, the batch's too, so that no shape tells which axis holds the rows


class Net(nn.Module):
    """`body(net, x)` between two linear layers, on rows of SIZE tokens."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body, self.first, self.head = body, nn.Linear(SIZE, SIZE), nn.Linear(SIZE * SIZE, 3)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.head(self.body(self, self.first(x).tanh()).flatten(1))


class Doubled(nn.Linear):
    def forward(self, x):
        return F.linear(x, 2 * self.weight, self.bias)


def linear(size=SIZE):
    return nn.Linear(size, size)


def bare():
    return nn.Parameter(torch.randn(SIZE, SIZE))


def around(layer):
    return Net(lambda net, x: net.a(x), a=layer)


def tied():
    net = Net(lambda net, x: net.b(net.a(x).tanh()), a=linear(), b=linear())
    net.b.weight = net.a.weight
    return net


def listed():
    weight = bare()
    return Net(lambda net, x: x @ net.weights[0], a=weight, weights=[weight])


def hooked():
    layer = linear()
    layer.register_forward_hook(lambda layer, inputs, output: output.square())
    return around(layer)


def frozen():
    net = around(linear())
    net.first.requires_grad_(False)
    net.a.bias.requires_grad_(False)
    return net


def routed(net, x):
    chosen, output = x[:, 0, 0] > x[:, 0, 1], x.clone()
    output[chosen] = net.a(x[chosen])
    return output


def vit():
    from timm.models.vision_transformer import VisionTransformer

    model = VisionTransformer(SIZE, 2, 1, num_classes=SIZE * SIZE, embed_dim=8, depth=1, num_heads=2, init_values=0.5)
    return Net(lambda net, x: net.a(x[:, None]), a=model)


NETWORKS = {
    "bare parameter": lambda: Net(lambda net, x: x + net.a, a=bare()),
    "called twice": lambda: Net(lambda net, x: net.a(net.a(x).tanh()), a=linear()),
    "tied": tied,
    "listed": listed,
    "also functional": lambda: Net(lambda net, x: F.linear(net.a(x).tanh(), net.a.weight.T), a=linear()),
    "only functional": lambda: Net(lambda net, x: (net.a(x), F.linear(x.sin(), *net.a.parameters()))[1], a=linear()),
    "subclass": lambda: around(Doubled(SIZE, SIZE)),
    "parametrised": lambda: around(parametrizations.weight_norm(linear())),
    "pruned": lambda: around(prune.l1_unstructured(linear(), "weight", 0.5)),
    "hooked": hooked,
    "keyword": lambda: Net(lambda net, x: net.a(input=x), a=linear()),
    "folded": lambda: Net(lambda net, x: net.a(x.flatten(0, 1)).view_as(x), a=linear()),
    "tokens first": lambda: Net(lambda net, x: net.a(x.transpose(0, 1)).transpose(0, 1), a=linear()),
    "no rows": lambda: Net(lambda net, x: x @ net.a(torch.eye(SIZE)), a=linear()),
    "rows interact": lambda: Net(lambda net, x: net.a(x) + x.mean(0), a=linear()),
    "batch statistics": lambda: around(nn.BatchNorm1d(SIZE, track_running_stats=False)),
    "norms": lambda: around(nn.Sequential(nn.GroupNorm(2, SIZE), nn.Conv1d(SIZE, SIZE, 1), nn.LayerNorm(SIZE))),
    "transformer": lambda: around(nn.TransformerEncoderLayer(SIZE, 2, 8, batch_first=True)),
    "attention": lambda: Net(lambda net, x: net.a(x, x, x)[0], a=nn.MultiheadAttention(SIZE, 2, batch_first=True)),
    "lstm": lambda: Net(lambda net, x: net.a(x)[0], a=nn.LSTM(SIZE, SIZE, batch_first=True)),
    "embedding": lambda: Net(lambda net, x: x + net.a(x.argmax(2)), a=nn.Embedding(SIZE, SIZE)),
    "sparse": lambda: Net(lambda net, x: x + net.a(x.argmax(2)), a=nn.Embedding(SIZE, SIZE, sparse=True)),
    "frozen": frozen,
    "unused": lambda: Net(lambda net, x: x, a=linear(), b=bare()),
    "detached": lambda: Net(lambda net, x: x + net.a(x).detach(), a=linear()),
    "branching": lambda: Net(lambda net, x: net.a(x) if x[0, 0, 0] > x[0, 0, 1] else x, a=linear()),
    "routed": lambda: Net(routed, a=linear()),
    "checkpointed": lambda: Net(lambda net, x: checkpoint(net.a, x, use_reentrant=False), a=linear()),
    "vit": vit,
}
MEASURES = {"ewc": (EWC().log_likelihoods, torch.square), "mas": (squared_norm, torch.abs)}


def brute_force(network, x, method):
    totals = [torch.zeros_like(parameter) for parameter in network.parameters()]
    for row in x:
        logits = network(row[None])[0]
        fisher_terms = zip(logits.softmax(0).detach(), logits.log_softmax(0), strict=True)
        for weight, term in fisher_terms if method == "ewc" else [(1, logits @ logits)]:
            network.zero_grad()
            term.backward(retain_graph=True)
            for total, parameter in zip(totals, network.parameters(), strict=True):
                if parameter.grad is not None:
                    total += weight * parameter.grad.to_dense().abs() ** (2 if method == "ewc" else 1) / len(x)
    return totals


@pytest.mark.parametrize("method", MEASURES)
@pytest.mark.parametrize("name", NETWORKS)
def test_any_network_equals_brute_force(name, method):
    torch.manual_seed(0)
    network, x = NETWORKS[name]().eval(), torch.randn(SIZE, SIZE, SIZE)
    measured = mean_sensitivity(network, x, *MEASURES[method])
    torch.testing.assert_close(measured, brute_force(network, x, method), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["bare parameter", "called twice", "tied", "tokens first", "subclass"])
def test_plain_layers_keep_the_quick_way_beside_awkward_ones(name):
    network = NETWORKS[name]().eval()
    assert survey(network, torch.randn(SIZE, SIZE, SIZE)).layers == [network.first, network.head]


@pytest.mark.parametrize("method", MEASURES)
def test_wide_convolutions_equal_brute_force(monkeypatch, method):
    monkeypatch.setattr(layerwise, "WIDE", 0)
    monkeypatch.setattr(layerwise, "CACHED", 300)
    torch.manual_seed(0)
    convolutions = [
        nn.Conv2d(2, 4, (3, 2), stride=(1, 2), padding=(2, 1), dilation=(2, 1)),
        nn.Conv2d(4, 4, 3, padding=1, groups=2),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(4, 4, 3, padding="same"),
        nn.Conv2d(4, 3, 4, bias=False),  # leaves one position
    ]
    network, x = nn.Sequential(*convolutions, nn.Flatten()), torch.randn(7, 2, 4, 6)
    measured = mean_sensitivity(network, x, *MEASURES[method])
    torch.testing.assert_close(measured, brute_force(network, x, method), rtol=1e-3, atol=1e-7)


def test_batches_shrink_to_fit_the_memory(monkeypatch):
    sizes = []
    network, x = Net(lambda net, x: sizes.append(len(x)) or x + net.a, a=bare()), torch.randn(30, SIZE, SIZE)
    monkeypatch.setattr(sensitivity, "MEMORY", 5000)
    measured = mean_sensitivity(network, x, *MEASURES["ewc"])
    assert 1 < max(sizes) < 10
    torch.testing.assert_close(measured, brute_force(network, x, "ewc"))


def test_a_sampled_fisher_draws_a_class_for_each_row():
    torch.manual_seed(0)
    network, x = NETWORKS["bare parameter"](), torch.randn(1, SIZE, SIZE)
    sampled = mean_sensitivity(
        network, x.expand(1024, -1, -1), EWC(expectation="sampled").log_likelihoods, torch.square
    )
    for ours, exact in zip(sampled, brute_force(network, x, "ewc"), strict=True):
        assert (ours - exact).norm() < 0.1 * exact.norm()


def test_hebbs_rule_refuses_a_layer_that_is_called_twice():
    with pytest.raises(ScholarError, match=r"a\.weight"):
        mean_sensitivity(NETWORKS["called twice"](), torch.randn(3, SIZE, SIZE), *MEASURES["mas"], hebbian=True)
