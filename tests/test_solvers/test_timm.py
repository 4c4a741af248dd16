import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from gr_framework import DataSpec, Scholar
from solvers.encoders.int8 import Int8Linear
from solvers.encoders.timm import Timm
from solvers.encoders.vit import central_window


def built(shape=(3, 32, 48), **options):
    torch.manual_seed(0)
    encoder = Timm(**{"model": "test_vit", "mixed_precision": False} | options)
    encoder.build(DataSpec(shape, pixels=True))
    return encoder.requires_grad_(False)


@pytest.mark.parametrize(
    ("options", "typical", "shape"),
    [
        ({}, (3, 3024, 4032), (196, 252)),
        ({}, (3, 32, 32), (126, 126)),
        ({}, (1, 5000, 100), (392, 126)),
        ({"size": 112}, (3, 3024, 4032), (112, 112)),
        ({"model": "test_resnet"}, (3, 480, 640), (192, 256)),
    ],
)
def test_the_shape_suits_the_images(options, typical, shape):
    assert Timm(**options).image_shape(typical) == (3, *shape)


def test_features_are_the_models_own_and_the_central_patches_of_earlier_blocks():
    encoder, x = built(blocks=3, int8=False), torch.rand(2, 3, 32, 48)
    network, normalised = encoder.network, (x - encoder.mean) / encoder.std
    maps = network.forward_intermediates(normalised, [0, 2, 4], norm=True, intermediates_only=True)
    parts = [network(normalised), *(each.flatten(2) @ central_window(2, 3) for each in maps)]
    torch.testing.assert_close(encoder(x), torch.cat([F.layer_norm(part, (64,)) for part in parts], 1))


@given(st.sampled_from([1e-3, 1, 1e3]), st.booleans())
def test_integer_products_are_off_by_no_more_than_the_rounding_of_their_inputs(scale, extreme):
    torch.manual_seed(0)
    layer, x = nn.Linear(64, 8), scale * torch.randn(2, 5, 64)
    if extreme:  # every product at its largest, where sums in 16 bits would saturate
        nn.init.ones_(layer.weight)
        x[..., 0], x[..., 1:] = 0, scale
    rounded = Int8Linear(layer)
    torch.testing.assert_close(rounded.weight, layer.weight, atol=float(rounded.steps.max()) / 2, rtol=1e-5)
    bound = (x.amax(2) - x.amin(2))[..., None] / 510 * rounded.weight.abs().sum(1)
    assert ((rounded(x) - F.linear(x, rounded.weight, layer.bias)).abs() <= bound + 1e-6).all()


def test_an_images_features_depend_on_no_other_image_and_little_on_the_processor():
    encoder, x = built(), torch.rand(5, 3, 32, 48)
    features = encoder(x)
    torch.testing.assert_close(encoder(torch.cat([x[:1], 0 * x[1:]]))[0], features[0], atol=0, rtol=0)
    for other in (encoder.for_export()(x), copy.deepcopy(encoder)(x)):
        torch.testing.assert_close(other, features, atol=0.05, rtol=0)


@pytest.mark.parametrize("model", ["test_vit", "test_vit3", "test_efficientnet"])
def test_a_scholar_of_oblong_images_comes_back_with_the_same_features(model, hub, tmp_path):
    x, scholar = torch.rand(6, 3, 6, 12), Scholar("mixture", "bayes", encoder=Timm(model=model, blocks=1), device="cpu")
    scholar.learn(x, [0, 1] * 3)
    scholar.save(tmp_path)
    assert scholar.spec.shape[2] > scholar.spec.shape[1]
    assert torch.equal(Scholar.load(tmp_path, device="cpu").encode(x).values, scholar.encode(x).values)
    assert hub == [model]


def test_bfloat16_changes_the_features_little(monkeypatch):
    encoder, x = built(), torch.rand(2, 3, 32, 48)
    features = encoder(x)
    monkeypatch.setattr("solvers.encoders.timm.mixed_precision", lambda *_: torch.autocast("cpu", torch.bfloat16))
    torch.testing.assert_close(encoder(x), features, atol=0.1, rtol=0)
