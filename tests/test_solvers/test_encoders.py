import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import accuracy_on, digits, make, same_state, taught, tiny_scholar

from gr_framework import DataSpec, Scholar, ScholarError
from gr_framework.runs.setup import set_up
from gr_framework.scholar import encoding
from solvers.encoders.trained import Apprentice
from solvers.quick_resnet import Whitening


@pytest.mark.parametrize("name", ["patches", "trained"])
def test_an_encoder_is_fitted_on_the_first_task_and_then_frozen(name, tmp_path):
    solver = make("solver", "mlp", steps=150, lr=1e-2)
    scholar = taught(tiny_scholar("mixture", solver=solver, encoder=make("encoder", name)), (0, 1, 2))
    scholar.save(tmp_path)
    taught(scholar, (3, 4))
    first, x = Scholar.load(tmp_path), digits(5)[0]
    assert same_state(first.encoder, scholar.encoder)
    assert torch.equal(first.encode(x).values, scholar.encode(x).values)
    assert accuracy_on(scholar, 0, 1, 2, 3, 4) > 0.7


@pytest.mark.parametrize("name", ["patches", "trained"])
def test_with_flip_an_image_and_its_mirror_get_the_same_features(name):
    scholar, x = taught(tiny_scholar(encoder=make("encoder", name, flip=True)), (2, 3)), digits(4)[0]
    torch.testing.assert_close(scholar.encode(x).values, scholar.encode(x[..., ::-1]).values)


def test_each_turn_of_a_class_is_learned_as_a_class_of_its_own():
    network = Apprentice(channels=(32,), turns=True, steps=150, batch_size=32, lr=1e-2)
    solver, x = taught(tiny_scholar(solver=network), (2, 7)).solver, torch.tensor(digits(2, 7, each=10)[0])
    for turn in range(4):
        logits = solver.head(solver.body(x[:, None].rot90(turn, (2, 3)) / 255).mean((2, 3)))
        assert (logits.argmax(1) == 2 * turn + torch.arange(20) // 10).float().mean() >= 0.9


def test_trained_features_are_uncorrelated_on_the_first_task():
    scholar = taught(tiny_scholar(encoder=make("encoder", "trained", steps=2, mixed_precision=False)), (0, 1))
    features = scholar.encode(digits(0, 1)[0]).values
    covariance = features.T.cov(correction=0)
    torch.testing.assert_close(covariance, covariance.diagonal().diag(), atol=1e-3, rtol=0)
    assert covariance.diagonal().mean() == pytest.approx(1, abs=0.05)


def test_oblong_images_cannot_be_turned_at_their_own_shape():
    with pytest.raises(ScholarError, match=r"set trained\.side"):
        make("encoder", "trained", side=None).build(DataSpec((3, 8, 12), pixels=True))


@pytest.mark.parametrize(
    ("channels", "encoder", "preset"),
    [(1, "patches", "grey-features"), (3, "patches,trained", "colour-features"), (3, "timm,patches", "photos")],
)
def test_the_encoder_chooses_the_preset(channels, encoder, preset):
    x = np.random.default_rng(0).integers(256, size=(20, channels, 8, 8), dtype=np.uint8)
    assert set_up({"data": (x, np.arange(20) % 2), "encoder": encoder}).config.run.preset == preset


@given(st.sampled_from([1, 3]), st.integers(3, 9), st.integers(3, 9), st.integers(1, 4), st.booleans())
def test_patch_features_are_finite_for_any_shape_and_for_blank_images(channels, height, width, rows, blank):
    x = torch.ones(rows, channels, height, width) if blank else torch.rand(rows, channels, height, width)
    encoder = make("encoder", "patches")
    spec = encoder.build(DataSpec((channels, height, width), pixels=True))
    encoder.fit(x)
    features = encoder(torch.rand_like(x))
    assert features.shape == (rows, *spec.shape)
    assert features.isfinite().all()


@pytest.mark.parametrize("name", ["patches", "trained"])
def test_vectors_are_refused(name):
    with pytest.raises(ScholarError, match="needs images"):
        tiny_scholar(encoder=make("encoder", name)).learn(np.eye(4), [0, 1, 0, 1])


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_whitening_basis_is_orthonormal(channels):
    basis = Whitening(channels).basis.flatten(1)
    torch.testing.assert_close(basis @ basis.T, torch.eye(4 * channels))


def test_an_interrupted_encoding_goes_on_from_its_cached_blocks(monkeypatch):
    monkeypatch.setattr(encoding, "BLOCK", 16)
    scholar, x = taught(tiny_scholar(encoder=make("encoder", "patches")), (0, 1)), digits(7, 8)[0]
    expected, seen = scholar.encode(x).values, []
    scholar.encode(x[:32], cache=True)
    scholar.encoder.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    assert torch.equal(scholar.encode(x, cache=True).values, expected)
    assert sum(seen) == len(x) - 32


@pytest.mark.parametrize("name", ["patches", "trained"])
def test_images_that_are_not_pixels_are_refused(name):
    with pytest.raises(ScholarError, match="needs images"):
        tiny_scholar(encoder=make("encoder", name)).learn(torch.randn(4, 1, 8, 8), [0, 1, 0, 1])


def test_from_cannot_change_a_frozen_encoder(refused):
    taught(tiny_scholar(encoder=make("encoder", "patches")), (0, 1)).save("v1")
    assert "cannot change encoder.flip" in refused("train", "--from=v1", "--data=digits", "--patches.flip=true")
