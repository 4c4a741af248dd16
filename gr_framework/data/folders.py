"""Data sets as one folder of images per class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gr_framework.console import some, warn
from gr_framework.data.dataset import Dataset, Split, respell
from gr_framework.data.images import ImageFiles
from gr_framework.data.labels import natural, tidy
from gr_framework.errors import ScholarError

MAX_FILES = 500_000
READABLE = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif"}
UNREADABLE = {".heic", ".heif", ".cr2", ".nef", ".arw", ".dng", ".jxl"}  # pictures, so never skipped silently
LITTER = {"__macosx", "@eadir", "__pycache__", "$recycle.bin", "thumbs.db", "desktop.ini"}
SPLITS = {"train": ("train", "training"), "test": ("test", "testing", "val", "valid", "validation")}


def read_folder(root: Path) -> Dataset:
    children = {child.name.casefold(): child for child in _visible(root) if child.is_dir()}
    train, test = (next((children[name] for name in names if name in children), None) for names in SPLITS.values())
    # A class may be called "train" too: a split holds folders, and a class holds images.
    if train is None or not any(child.is_dir() for child in _visible(train)):
        train, test = root, None
    elif unused := [child.name for child in children.values() if child not in (train, test)]:
        warn(f"{root}: using {train.name}/{f' and {test.name}/' if test else ''}, not {some(unused)}")
    training = _read_classes(train)
    classes = sorted(set(training.y.tolist()), key=natural)
    if test is None:
        return Dataset(training, None, classes)
    testing = _read_classes(test)
    names = respell(testing.y.tolist(), classes)
    return Dataset(training, Split(testing.x, np.array([names[label] for label in testing.y.tolist()])), classes)


def find_images(paths: Sequence[Path]) -> list[Path]:
    """These files, and the images at any depth in these folders."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise ScholarError(f"{path} does not exist")
        found += _images_in(path) if path.is_dir() else [path]
    return found


def _read_classes(root: Path) -> Split:
    paths: list[Path] = []
    labels: list[str] = []
    seen: dict[str, Path] = {}
    for child in _visible(root):
        if not child.is_dir():
            if child.suffix.lower() in READABLE:
                raise ScholarError(f"{child} is in no class folder; put each class's images in a folder of its name")
        elif images := _images_in(child, MAX_FILES - len(paths)):
            name = tidy(child.name)
            if seen.setdefault(name.casefold(), child) != child:
                raise ScholarError(f"'{seen[name.casefold()]}' and '{child}' may be one class; merge or rename them")
            paths += images
            labels += [name] * len(images)
        else:
            warn(f"{child} holds no images, so it is not a class")
    if not paths:
        raise ScholarError(f"{root} holds no class folders with images")
    return Split(ImageFiles(paths), np.array(labels))


def _images_in(folder: Path, room: int = MAX_FILES) -> list[Path]:
    images: list[Path] = []
    others: list[Path] = []
    visited, pending = set(), [folder]
    while pending:
        current = pending.pop()
        if (real := current.resolve()) in visited:  # a link may lead back up the tree
            continue
        visited.add(real)
        for child in _visible(current):
            if (suffix := child.suffix.lower()) in UNREADABLE:
                raise ScholarError(f"cannot read {child}: convert {suffix} files to JPEG or PNG")
            (pending if child.is_dir() else images if suffix in READABLE else others).append(child)
        if len(images) > room:
            raise ScholarError(f"{folder} takes the data past the limit of {MAX_FILES:,} images")
    if others:
        warn(f"{folder}: skipped files that are not named as images: {some([path.name for path in others], 3)}")
    return images


def _visible(folder: Path) -> list[Path]:
    children = (c for c in folder.iterdir() if not c.name.startswith(".") and c.name.casefold() not in LITTER)
    return sorted(children, key=lambda child: natural(tidy(child.name)))
