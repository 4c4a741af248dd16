"""Arrays, tensors, data sets and loaders all give the same rows."""

import io
import struct

import numpy as np
import pytest
import torch
from PIL import Image
from support import digits, same_scholar, tiny_scholar, write_folders
from torch.utils import data

from gr_framework import ScholarError
from gr_framework.data.images import ImageFiles
from gr_framework.data.inputs import conform, describe, in_batches, row_keys
from gr_framework.data.objects import labelled, unlabelled
from gr_framework.data.sources import read_dataset

X, Y = digits(0, 1, each=7)
FLOATS = torch.tensor(X)[:, None] / 255
TENSORS = data.TensorDataset(FLOATS, torch.tensor(Y))
PICTURES = [Image.fromarray(image) for image in X]


class Streamed(data.IterableDataset):
    def __iter__(self):
        return ({"image": x, "label": y, "id": "?"} for x, y in zip(X, Y, strict=True))


class Noisy(data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return FLOATS[index] * torch.rand(()) * np.random.rand(), Y[index]


class Hub:
    """What a Hugging Face data set shows of itself."""

    def __init__(self, decode=True):
        picture = type("Image", (), {"__init__": lambda self, decode=True: setattr(self, "decode", decode)})
        self.features = {"photo": picture(decode), "kind": type("ClassLabel", (), {"names": ["zero", "one"]})()}
        self.format = {"type": None}

    def cast_column(self, name, feature):
        return Hub(feature.decode)

    def __iter__(self):
        assert not self.features["photo"].decode
        for picture, label in zip(PICTURES, Y, strict=True):
            picture.save(file := io.BytesIO(), "PNG")
            yield {"photo": {"bytes": file.getvalue(), "path": None}, "kind": label}


def rows(x):
    return torch.cat(list(in_batches(conform(x, describe(x)), 99)))


@pytest.mark.parametrize(
    "source",
    [
        (X, Y),
        (FLOATS, list(Y)),
        (X[..., ::-1].copy()[..., ::-1], torch.tensor(Y).bfloat16()),
        (X.tolist(), Y.tolist()),
        (PICTURES, Y),
        list(zip(PICTURES, Y, strict=True)),
        TENSORS,
        data.Subset(data.ConcatDataset([TENSORS, TENSORS]), range(14, 28)),
        data.DataLoader(TENSORS, 4, shuffle=True, drop_last=True),
        data.DataLoader(data.ConcatDataset([TENSORS] * 2), 4, sampler=data.SubsetRandomSampler(range(14))),
        data.DataLoader(range(14), 4, shuffle=True, collate_fn=lambda batch: (X[batch], Y[batch])),
        Streamed(),
        data.DataLoader(Streamed(), 4, drop_last=True),
        {"train": TENSORS, "test": (X[:2], Y[:2])},
    ],
)
def test_every_kind_of_object_gives_the_same_rows(source):
    x, y = labelled(source)
    assert torch.equal(rows(x), rows(X)) and y.tolist() == Y.tolist() and describe(x) == describe(X)


def test_arrays_a_data_set_and_an_npz_give_the_same_weights(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X, y_train=Y)
    scholars = [tiny_scholar("mixture") for _ in range(3)]
    for scholar, source in zip(scholars, [(FLOATS, Y), TENSORS, tmp_path / "d.npz"], strict=True):
        scholar.learn(source)
    assert same_scholar(*scholars[:2]) and same_scholar(*scholars[1:])


def test_images_are_not_held_as_floats(tmp_path):
    from torchvision import datasets, transforms

    root = write_folders(tmp_path, {"a": 0, "b": 1}, each=7)
    files, y = labelled(data.Subset(datasets.ImageFolder(root), [0, 13]))
    assert (files.paths, y.tolist()) == ([root / "a/0.png", root / "b/6.png"], [0, 1])
    assert labelled(datasets.ImageFolder(root, transforms.ToTensor()))[0].dtype == np.uint8


def test_a_hugging_face_data_set_has_named_classes_and_splits():
    dataset = read_dataset({"train": Hub(), "validation": Hub()})
    assert (dataset.train.y[[0, -1]].tolist(), dataset.test_name) == (["zero", "one"], "validation")
    assert torch.equal(rows(dataset.train.x), rows(X))


def test_random_transforms_are_drawn_once_and_announced(capsys):
    assert np.array_equal(labelled(Noisy())[0], labelled(Noisy())[0])
    assert "one draw" in capsys.readouterr().err


def test_unlabelled_inputs(tmp_path):
    root = write_folders(tmp_path, {"a": 0, "b": 1}, each=7)
    for source in (root, sorted(map(str, root.glob("*/*"))), PICTURES, TENSORS, data.TensorDataset(FLOATS), [*FLOATS]):
        assert torch.equal(rows(unlabelled(source)), rows(X))
    assert isinstance(mixed := unlabelled([PICTURES[0], PICTURES[1].resize((9, 9))]), ImageFiles)
    assert rows(mixed).shape == (2, 1, 8, 8)
    assert torch.equal(rows(unlabelled(FLOATS.flatten(1).bfloat16())), FLOATS.flatten(1).bfloat16().float())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (X, "no labels"),
        (PICTURES, "no labels"),
        (data.TensorDataset(FLOATS), "no labels"),
        ([(FLOATS[0], 0), (FLOATS[1], 0), (FLOATS[2, :, 1:], 1)], r"mixed sizes: item 0 .* item 2 \(1, 7, 8\)"),
        ([{"a": 1, "b": 2}], "keys a, b"),
        ([(FLOATS[0], 0), (FLOATS[1], None), (FLOATS[2], 1)], "missing labels"),
        ([(FLOATS[0], {"boxes": []})] * 3, "label"),
        (data.Subset(TENSORS, []), "no rows"),
    ],
)
def test_a_wrong_data_set_is_explained(source, message):
    with pytest.raises(ScholarError, match=message):
        labelled(source)


def test_keys_follow_content_alone():
    keys = row_keys(X)
    assert len(set(keys)) == len(X) and row_keys(X[::-1, :, :, None]).tolist() == keys[::-1].tolist()


def test_emnist_by_name_is_upright(tmp_path, monkeypatch):
    monkeypatch.setenv("SCHOLAR_DATA", str(tmp_path))
    (raw := tmp_path / "EMNIST/raw").mkdir(parents=True)
    for part in ("train", "test"):
        images = struct.pack(">4I", 0x803, *X.shape) + X.transpose(0, 2, 1).tobytes()
        (raw / f"emnist-balanced-{part}-images-idx3-ubyte").write_bytes(images)
        (raw / f"emnist-balanced-{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, 14) + bytes([10] * 14)
        )
    train = read_dataset("emnist").train
    assert np.array_equal(train.x, X) and set(train.y) == {"A"}
