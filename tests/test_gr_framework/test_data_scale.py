"""One scale for a scholar's inputs: wrong units are refused, and honest variety is not."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_iris
from support import digits

from gr_framework import DataSpec, ScholarError
from gr_framework.components.raw import Raw
from gr_framework.data.images import ImageFiles
from gr_framework.data.inputs import as_float, conform, describe, in_batches
from gr_framework.data.objects import labelled
from gr_framework.data.sources import read_dataset

IMAGES = digits(0, 1, each=10)[0]
FLAT = IMAGES.reshape(20, -1)
IRIS, SPECIES = load_iris(return_X_y=True)
DEPTHS = {
    "bytes in 16 bits": np.uint16,
    "10 bits": lambda x: np.uint16(x / 255 * 1023),
    "12 bits": lambda x: np.uint16(x / 255 * 4095),
    "14 bits": lambda x: np.uint16(x / 255 * 16383),
    "16 bits": lambda x: np.uint16(x) * 257,
    "fractions": lambda x: np.float32(x / 255),
    "floats": lambda x: np.float32(x / 255 * 4000 + 500),
    "degrees": lambda x: np.float32(x / 255 * 60 - 20),
    "a narrow band": lambda x: np.uint16(x / 255 * 1000 + 30000),
    "dim bytes": lambda x: np.uint8((x / 17).round()),
}


@pytest.fixture
def files(tmp_path):
    def write(images):
        first = len(list(tmp_path.iterdir()))
        paths = [tmp_path / f"{first + number}.tif" for number in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            Image.fromarray(image).save(path)
        return ImageFiles(paths)

    return write


def seen(x, spec):
    return torch.cat([as_float(batch) for batch in in_batches(conform(x, spec), 64)])[:, 0].numpy()


def standardised(x):
    encoder, spec = Raw(), describe(x)
    encoder.build(spec)
    encoder.fit(conform(x, spec))
    return encoder(conform(x, spec)).numpy()


@pytest.mark.parametrize("depth", DEPTHS)
def test_files_and_arrays_of_any_depth_look_like_bytes(files, depth):
    x = DEPTHS[depth](IMAGES)
    spec = describe(files(x))
    assert np.abs(seen(files(x), spec) - IMAGES / 255).max() < 0.04
    assert np.abs(seen(x, spec) - IMAGES / 255).max() < 0.04


def test_a_dark_image_keeps_the_scale_of_its_data_set(files):
    x = DEPTHS["12 bits"](IMAGES)
    assert seen(files(x[:1] // 20), describe(files(x))).max() == pytest.approx(0.05, abs=0.005)


def test_a_scholar_of_deep_arrays_takes_the_same_files(files):
    x = DEPTHS["10 bits"](IMAGES)
    assert torch.equal(conform(files(x), describe(x)), conform(x, describe(x)))


def test_sixteen_bit_colour_keeps_its_low_byte(tmp_path):
    values = DEPTHS["10 bits"](np.stack(IMAGES[:3], -1))
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    x = ImageFiles([tmp_path / "a.png"])
    assert np.array_equal(next(conform(x, describe(x)).batches(1))[0], IMAGES[:3])


def test_a_wild_image_does_not_set_the_scale_and_is_named(files):
    x = DEPTHS["10 bits"](IMAGES)
    x[7] = 65535
    spoiled = files(x)
    assert describe(spoiled).scale == (0, 1023)
    with pytest.raises(ScholarError, match=r"7\.tif.*65535"):
        seen(spoiled, describe(spoiled))


@pytest.mark.parametrize("as_files", [False, True])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (IMAGES, np.uint8(IMAGES > 127)),
        (np.uint8(IMAGES > 127), IMAGES),
        (IMAGES, DEPTHS["10 bits"](IMAGES)),
        (IMAGES, np.float32(IMAGES / 255**2)),
        (DEPTHS["10 bits"](IMAGES), DEPTHS["12 bits"](IMAGES)),
        (DEPTHS["16 bits"](IMAGES), DEPTHS["10 bits"](IMAGES)),
        (DEPTHS["12 bits"](IMAGES), DEPTHS["10 bits"](IMAGES)),
        (IMAGES, DEPTHS["14 bits"](IMAGES)),
        (DEPTHS["floats"](IMAGES), IMAGES),
    ],
)
def test_images_on_another_scale_are_refused(files, as_files, first, later):
    first, later = (files(first), files(later)) if as_files else (first, later)
    with pytest.raises(ScholarError, match=r"run from .* ran from"):
        seen(later, describe(first))


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize(("first", "later"), [(FLAT, FLAT / 255), (FLAT / 255, FLAT), (IRIS, IRIS * 1000)])
def test_vectors_in_other_units_are_refused(first, later, rows):
    with pytest.raises(ScholarError, match=r"run from .* ran from"):
        conform(later[:rows], describe(first))


@pytest.mark.parametrize("factor", [1e5, 1e20, 3e37, 1e300])
def test_a_wild_row_is_named(factor):
    x = IRIS.copy()
    x[17] *= factor
    with pytest.raises(ScholarError, match="row 17 "):
        conform(x, describe(IRIS))


def test_a_wild_row_in_a_file_has_the_number_that_it_has_there(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=np.where(np.arange(150)[:, None] == 140, 1e20, IRIS), y_train=SPECIES)
    with pytest.raises(ScholarError, match="row 140 of x_train"):
        read_dataset(tmp_path / "d.npz")


@pytest.mark.parametrize("cells", [np.s_[3], np.s_[3, 2], np.s_[::12, 3]])
@pytest.mark.parametrize("code", [-9999, 999, 1e6])
def test_a_code_for_missing_values_does_not_ruin_a_table(capsys, cells, code):
    x = IRIS.copy()
    x[cells] = code
    untouched = (x == IRIS).all(1)
    assert np.abs(standardised(labelled(x, SPECIES)[0]) - standardised(IRIS))[untouched].max() < 0.3
    assert f"row {np.argmin(untouched)}" in capsys.readouterr().err
    assert (x[cells] == code).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.lognormal(0, 2.5, (200, 30)),
        lambda random: random.standard_t(2, (200, 30)),
        lambda random: random.exponential(size=(200, 300)) * (random.random((200, 300)) < 0.01),
        lambda random: random.normal(size=(200, 4)) * [1e-3, 1, 10, 1e5],
    ],
)
def test_long_tails_sparse_rows_and_shifts_raise_no_alarm(capsys, seed, draw):
    random = np.random.default_rng(seed)
    first, later = draw(random), draw(random)
    spec = describe(labelled(first, np.arange(200) % 2)[0])
    for x in (first, later, later * 3 + 5, later + 100, later / 4, *later[:, None]):
        assert np.array_equal(conform(x, spec), np.float32(x))
    assert not capsys.readouterr().err


def test_a_rare_far_class_is_left_alone():
    x, y = np.vstack([IRIS, IRIS[:2] + 500]), [*SPECIES, 3, 3]
    assert np.array_equal(conform(labelled(x, y)[0], describe(x)), np.float32(x))


def test_dark_and_blank_images_raise_no_alarm(files, capsys):
    for x in (IMAGES // 8, IMAGES[:1] // 50, IMAGES * 0, np.float32(IMAGES * 0.1), np.float32(IMAGES / 2550)):
        assert seen(x, describe(IMAGES)).max() < 0.13 > seen(files(x), describe(IMAGES)).max()
    assert not capsys.readouterr().err


def test_timestamps_keep_their_precision():
    assert np.allclose(standardised(1.7e9 + IRIS), standardised(IRIS), atol=1e-4)


def test_the_scale_holds_no_value_of_a_row():
    spec = describe(x := np.random.default_rng(0).normal(size=(3, 2)))
    assert not np.isclose(x[..., None], [*spec.scale, *spec.sizes], atol=1e-6).any()


def test_colour_given_to_a_grey_scholar_is_announced(files, capsys):
    for x, announced in ((np.stack([IMAGES] * 3, -1), False), (np.stack([IMAGES, IMAGES // 2, IMAGES], -1), True)):
        for given in (x, files(x)):
            conform(given, describe(IMAGES))
            assert ("turned grey" in capsys.readouterr().err) == announced


def test_a_stored_spec_without_a_scale_reads_as_it_did(files):
    x = DEPTHS["10 bits"](IMAGES)
    assert np.allclose(seen(files(x), DataSpec((1, 8, 8), True)), (x / 257).round() / 255)
    assert np.allclose(seen(x, DataSpec((1, 8, 8), True)), x / 65535)
    assert np.array_equal(conform(IRIS * 1e6, DataSpec((4,), False)), np.float32(IRIS * 1e6))
