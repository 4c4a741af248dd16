"""What `--data` can name: a built-in data set, a path, or from Python an object."""

import os
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from gr_framework.console import warn
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.objects import read_object
from gr_framework.errors import ScholarError, unknown


class Known(NamedTuple):
    """A data set of torchvision's: its class, and the arguments that give each split."""

    kind: str
    splits: tuple[dict[str, Any], ...] = ({"train": True}, {"train": False})


TORCHVISION = {
    "mnist": Known("MNIST"),
    "fashion-mnist": Known("FashionMNIST"),
    "kmnist": Known("KMNIST"),
    "emnist": Known("EMNIST", ({"split": "balanced", "train": True}, {"split": "balanced", "train": False})),
    "cifar10": Known("CIFAR10"),
    "cifar100": Known("CIFAR100"),
    "svhn": Known("SVHN", ({"split": "train"}, {"split": "test"})),
    "omniglot": Known("Omniglot", ({"background": True},)),  # its other half has other classes, so is no test set
}
BUILT_IN = ("digits", *TORCHVISION)
CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
IDX_BYTES = {
    "train-images-idx3-ubyte": 47_040_016,
    "train-labels-idx1-ubyte": 60_008,
    "t10k-images-idx3-ubyte": 7_840_016,
    "t10k-labels-idx1-ubyte": 10_008,
}


def data_root() -> Path:
    return Path(os.environ.get("SCHOLAR_DATA") or platformdirs.user_cache_path("gr-framework") / "data").expanduser()


def read_dataset(source: Any, classes: str | None = None) -> Dataset:
    """`classes` says which folders of a nested tree are the classes: "top" or "leaf"."""
    if not isinstance(source, str):
        return read_object(source, classes)
    if source in BUILT_IN and Path(source).is_dir() and Path.cwd() != data_root():
        warn(f"using the built-in {source}; for your own folder, write --data ./{source}")
    if source == "digits":
        return _digits()
    if source in TORCHVISION:
        return _mnist(source) if source in ("mnist", "fashion-mnist") else _from_torchvision(source)
    path = Path(source).expanduser()
    if path.exists() or path.suffix or path.name != source:
        return read_object(path, classes)
    raise unknown("data set or path", source, BUILT_IN)


def _digits() -> Dataset:
    """From scikit-learn's own file, since importing it would take a tenth of the default job."""
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(path), delimiter=",")
    images = (table[:, :-1].reshape(-1, 8, 8) * 255 / 16).round().astype(np.uint8)
    return Dataset(Split(images, table[:, -1].astype(np.int64)), None, range(10))


def _mnist(name: str) -> Dataset:
    """torchvision fetches the files. Importing it costs 2 s and 150 MB, so later runs do without."""
    raw = data_root() / TORCHVISION[name].kind / "raw"
    if not all((raw / file).is_file() and (raw / file).stat().st_size == size for file, size in IDX_BYTES.items()):
        _torchvision(name)
    train_x, train_y, test_x, test_y = (np.fromfile(raw / file, np.uint8) for file in IDX_BYTES)
    names = np.array(range(10) if name == "mnist" else CLOTHES)
    train, test = (Split(x[16:].reshape(-1, 28, 28), names[y[8:]]) for x, y in ((train_x, train_y), (test_x, test_y)))
    return Dataset(train, test, names.tolist())


def _from_torchvision(name: str) -> Dataset:
    parts = _torchvision(name)
    if name == "omniglot":  # the only one that keeps its images as files
        return read_object(parts[0])
    names = np.array(getattr(parts[0], "classes", range(10)))
    splits = []
    for part in parts:
        x, y = np.asarray(part.data), np.asarray(part.labels if name == "svhn" else part.targets)
        splits.append(Split(x.transpose(0, 2, 1) if name == "emnist" else x, names[y]))  # EMNIST is stored on its side
    return Dataset(splits[0], splits[1], names.tolist())


def _torchvision(name: str) -> list[Any]:
    from torchvision import datasets

    known, root = TORCHVISION[name], data_root()
    kind = getattr(datasets, known.kind)
    try:
        return [kind(root, download=True, **arguments) for arguments in known.splits]
    except (OSError, RuntimeError, ValueError, AssertionError) as error:
        if name.startswith("cifar"):
            files = f"{kind.filename} (from {kind.url}) in {root}"
        elif name in ("mnist", "fashion-mnist", "kmnist"):
            files = f"{', '.join(file for file, _ in kind.resources)} in {root / known.kind / 'raw'}"
        else:
            files = f"the files of torchvision's {known.kind} under {root}"
        raise ScholarError(f"cannot download or read {name}; put {files}, or set SCHOLAR_DATA") from error
