"""What `--data` can name: a built-in data set, an .npz file or a folder."""

import os
from pathlib import Path

import numpy as np
import platformdirs

from gr_framework.data.arrays import read_npz
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.folders import read_folder
from gr_framework.errors import ScholarError, unknown

TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
BUILT_IN = ("digits", *TORCHVISION)


def data_root() -> Path:
    return Path(os.environ.get("SCHOLAR_DATA") or platformdirs.user_cache_path("gr-framework") / "data").expanduser()


def read_dataset(source: str) -> Dataset:
    if source == "digits":
        return _digits()
    if source in TORCHVISION:
        return _torchvision(source)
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


def _torchvision(name: str) -> Dataset:
    from torchvision import datasets

    kind, root = getattr(datasets, TORCHVISION[name]), data_root()
    try:
        parts = [kind(root, train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError, ValueError, AssertionError) as error:
        if name.startswith("cifar"):
            files = f"{kind.filename} (from {kind.url}) in {root}"
        else:
            files = f"{', '.join(file for file, _ in kind.resources)} in {root / kind.__name__ / 'raw'}"
        raise ScholarError(f"cannot download or read {name}; put {files}, or set SCHOLAR_DATA") from error
    names = np.arange(10) if name == "mnist" else np.array(parts[0].classes)
    train, test = (Split(np.asarray(part.data), names[np.asarray(part.targets)]) for part in parts)
    return Dataset(train, test, names.tolist())
