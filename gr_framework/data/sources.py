"""What `--data` can name: a built-in data set, an .npz file or a folder."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from gr_framework.console import warn
from gr_framework.data.arrays import read_npz
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.folders import read_folder
from gr_framework.errors import ScholarError, unknown

TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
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
    if source in BUILT_IN and Path(source).is_dir() and Path.cwd() != data_root():
        warn(f"using the built-in {source}; for your own folder, write --data ./{source}")
    if source == "digits":
        return _digits()
    if source in TORCHVISION:
        return _cifar(source) if source.startswith("cifar") else _mnist(source)
    path = Path(source).expanduser()
    if path.exists():
        return read_folder(path) if path.is_dir() else read_npz(path)
    if path.suffix or path.name != source:
        raise ScholarError(f"{source} does not exist")
    raise unknown("data set or path", source, BUILT_IN)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Dataset(Split((digits.images * 255 / 16).round().astype(np.uint8), digits.target), None, range(10))


def _mnist(name: str) -> Dataset:
    """torchvision fetches the files. Importing it costs 2 s and 150 MB, so later runs do without."""
    raw = data_root() / TORCHVISION[name] / "raw"
    if not all((raw / file).is_file() and (raw / file).stat().st_size == size for file, size in IDX_BYTES.items()):
        _torchvision(name)
    train_x, train_y, test_x, test_y = (np.fromfile(raw / file, np.uint8) for file in IDX_BYTES)
    names = np.array(range(10) if name == "mnist" else CLOTHES)
    train, test = (Split(x[16:].reshape(-1, 28, 28), names[y[8:]]) for x, y in ((train_x, train_y), (test_x, test_y)))
    return Dataset(train, test, names.tolist())


def _cifar(name: str) -> Dataset:
    parts = _torchvision(name)
    train, test = (Split(part.data, np.array(part.classes)[part.targets]) for part in parts)
    return Dataset(train, test, parts[0].classes)


def _torchvision(name: str) -> list[Any]:
    from torchvision import datasets

    kind, root = getattr(datasets, TORCHVISION[name]), data_root()
    try:
        return [kind(root, train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError, ValueError, AssertionError) as error:
        if name.startswith("cifar"):
            files = f"{kind.filename} (from {kind.url}) in {root}"
        else:
            files = f"{', '.join(file for file, _ in kind.resources)} in {root / kind.__name__ / 'raw'}"
        raise ScholarError(f"cannot download or read {name}; put {files}, or set SCHOLAR_DATA") from error
