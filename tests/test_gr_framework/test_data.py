"""Folders and arrays as people really have them."""

import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import digits, tiny_scholar, write_folders

from gr_framework import ScholarError
from gr_framework.data.decoding import read_image
from gr_framework.data.inputs import conform, describe
from gr_framework.data.labels import index_labels
from gr_framework.data.sources import read_dataset

GREY = np.random.default_rng(0).integers(0, 256, (12, 16), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (5, 3, 6, 7), dtype=np.uint8)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)


def ink_on_nothing(path):
    Image.fromarray(np.dstack([np.zeros((12, 16, 3), np.uint8), 255 - GREY])).save(path)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "save",
    [
        *(Image.fromarray(GREY).convert(mode).save for mode in ("L", "LA", "RGB", "RGBA", "P")),
        Image.fromarray(GREY.astype(np.uint16) * 257).save,
        turned,
        ink_on_nothing,
    ],
)
def test_every_kind_of_file_reads_as_it_looks(tmp_path, save, channels):
    save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png", (channels, 12, 16)), np.stack([GREY] * channels))


def test_a_messy_folder_reads_like_a_clean_one(tmp_path):
    clean = write_folders(tmp_path / "clean", {"café au lait": 0, "n2": 1, "n10": 2}, each=12)
    messy = Path(shutil.copytree(clean, tmp_path / "messy"))
    (messy / "café au lait").rename(messy / unicodedata.normalize("NFD", "café au lait "))
    (messy / "n2/3.png").rename(messy / "n2/3.PNG")
    for folder in ("empty", ".git", "__MACOSX/n2"):
        (messy / folder).mkdir(parents=True)
    for litter in (".DS_Store", "n2/._1.png", "n2/Thumbs.db", "n2/notes.txt", "__MACOSX/n2/1.png", "README.md"):
        (messy / litter).write_bytes(b"litter")
    (messy / "n10/loop").symlink_to(messy / "n10")
    first, second = (read_dataset(str(root)) for root in (clean, messy))
    assert first.classes == second.classes == ["café au lait", "n2", "n10"]
    assert first.train.y.tolist() == second.train.y.tolist()
    assert torch.equal(*(next(data.train.x.at((1, 8, 8)).batches(99)) for data in (first, second)))


def test_splits_in_any_case_and_mixed_sizes(tmp_path):
    write_folders(tmp_path / "Train", {"cat": 0, "dog": 1}, each=4)
    write_folders(tmp_path / "Val", {"Cat": 0}, each=2)
    Image.new("RGB", (40, 30), "white").save(tmp_path / "Train/dog/large.jpg")
    dataset = read_dataset(str(tmp_path))
    assert dataset.test.y.tolist() == ["cat", "cat"]
    assert next(conform(dataset.train.x, describe(dataset.train.x)).batches(99)).shape == (9, 1, 8, 8)


def cut_off(folder):
    Image.fromarray(np.kron(GREY, np.ones((4, 4), np.uint8))).save(folder / "a/broken.jpg")
    (folder / "a/broken.jpg").write_bytes((folder / "a/broken.jpg").read_bytes()[:600])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (cut_off, "a/broken.jpg: image file is truncated"),
        (lambda folder: (folder / "a/zero.png").touch(), "zero.png: it is empty"),
        (lambda folder: (folder / "a/camera.CR2").touch(), "camera.CR2: convert"),
        (lambda folder: shutil.copy(folder / "a/0.png", folder), "0.png is in no class folder"),
        (lambda folder: shutil.copytree(folder / "a", folder / "A"), "may be one class"),
        (lambda folder: Image.new("1", (9000, 9000)).save(folder / "a/huge.png"), "huge.png: 9000x9000 exceeds"),
    ],
)
def test_a_bad_folder_is_named_before_training(refused, spoil, message):
    spoil(write_folders("photos", {"a": 0, "b": 1}, each=5))
    assert message in refused("train", "--data", "photos", "--out", "run")
    assert not Path("run").exists()


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize(
    "scale",
    [lambda x: x, lambda x: x / 255, np.float32, np.int64, lambda x: np.float32(x) / 255, lambda x: np.uint16(x) * 257],
)
def test_arrays_in_either_order_as_bytes_or_floats(order, scale):
    x = scale(COLOUR.transpose(order))
    assert torch.equal(conform(x, describe(x)), torch.from_numpy(COLOUR))


def test_standardised_images_are_not_taken_for_pixels():
    assert not describe((COLOUR - 128.0) / 64).pixels
    with pytest.raises(ScholarError, match="leave out normalising"):
        describe((COLOUR - 128.0) / 64, image_shape=(3, 224, 224))
    with pytest.raises(ScholarError, match="expected pixels"):
        conform((COLOUR - 128.0) / 64, describe(COLOUR))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_train": np.eye(20)}, "one-hot"),
        ({"y_train": np.arange(19)}, "19 labels for 20 rows"),
        ({"y_train": np.full(20, np.nan)}, "missing or fractional"),
        ({"y_train": np.array(["a"] * 20, dtype=object)}, "astype(str)"),
        ({"x_train": np.full((20, 4), np.inf)}, "NaN or infinity"),
        ({"x_train": np.zeros((20, 60_000), np.uint8)}, "limit"),
        ({"x_test": np.zeros((2, 8, 8))}, "both x_test and y_test"),
        ({"x_test": np.zeros((2, 9, 9)), "y_test": np.zeros(2)}, "shape (1, 8, 8)"),
        ({"x_test": np.zeros((2, 8, 8)), "y_test": np.full(2, 5)}, "no training data: 5"),
        ({"class_names": np.array(["one"])}, "1 class_names"),
    ],
)
def test_a_bad_npz_is_explained(scholar, change, message):
    x, y = digits(0, 1, each=10)
    np.savez("data.npz", **{"x_train": x, "y_train": y} | change)
    assert message in scholar("train", "--data", "data.npz", "--out", "run", code=2)
    assert not Path("run").exists()


def test_class_names_follow_the_label_numbers(tmp_path):
    x, y = digits(0, 2, each=5)
    for names in (["zebra", "unused", "ant"], [b"zebra", b"ant"]):
        np.savez(tmp_path / "data.npz", x_train=x, y_train=y[:, None].astype(float), class_names=names)
        dataset = read_dataset(str(tmp_path / "data.npz"))
        assert (dataset.classes, dataset.train.y.tolist()) == (["zebra", "ant"], ["zebra"] * 5 + ["ant"] * 5)


@given(st.lists(st.integers(-50, 50), min_size=1), st.booleans())
def test_labels_come_back_as_given_in_numeric_order(numbers, as_text):
    y = list(map(str, numbers)) if as_text else numbers
    labels, index = index_labels(y, len(y))
    assert [labels[position] for position in index] == y
    assert list(map(int, labels)) == sorted(set(numbers))


@pytest.mark.parametrize("image", [COLOUR[0], COLOUR[0].transpose(1, 2, 0)])
def test_one_colour_image_is_not_taken_for_several_grey_ones(image):
    with pytest.raises(ScholarError, match="all four axes"):
        conform(image, describe(COLOUR), any_size=True)


@pytest.mark.parametrize("x", [COLOUR % 2, COLOUR // 16, np.uint16(COLOUR) * 16, np.uint16(COLOUR)])
def test_dim_images_are_standardised_and_not_learned_as_black(x):
    scholar = tiny_scholar()
    scholar.prepare(x, np.zeros(len(x), int))
    assert scholar.encode(x[::-1]).values.std() == pytest.approx(1, abs=0.1)


def test_a_few_grey_rows_in_a_file_are_not_ambiguous(tmp_path):
    np.savez(tmp_path / "data.npz", x_train=digits(0, each=4)[0], y_train=[0] * 4)
    x = read_dataset(str(tmp_path / "data.npz")).train.x
    assert conform(x, describe(COLOUR), any_size=True).shape == (4, 3, 8, 8)
