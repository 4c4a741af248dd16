"""Which folders of a tree are splits and which are classes. A tree that could mean two things is refused."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from gr_framework.console import some, warn
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.images import ImageFiles
from gr_framework.data.splits import assemble, role_of
from gr_framework.data.trees import Member, Tree, is_tree, list_tree
from gr_framework.errors import ScholarError, unknown

PICTURES = r"(jpeg)?(images?|imgs?)"
ANNOTATIONS = r"labels?|masks?|annotations?|anns?|gt|ground.?truths?|segmentation\w*|segs?|trimaps?|targets?"
TABLE = "give a table of paths and labels"


def read_folder(path: Path, classes: str | None = None) -> Dataset:
    """`classes` says which folders of a nested tree are the classes: "top" or "leaf"."""
    if classes not in (None, "top", "leaf"):
        raise unknown("--classes", str(classes), ("top", "leaf"))
    whole = list_tree(path)
    root = _unwrapped(whole)
    trees = _find_splits(root, classes)
    found: dict[str, list[Tree]] = {}
    for name, tree in trees.items():
        known = [folder.name.casefold() for folder in next(iter(found.values()), [])]
        trees[name] = _unwrapped(tree, known if classes == "top" else ())
        found[name] = _find_classes(trees[name], classes)
        if not classes and not known:
            _refuse_annotated(whole, found[name])
    dataset = assemble({name: _labelled(folders) for name, folders in found.items()})
    if unused := [f.name for f in root.branches if f.name not in trees and root not in trees.values()]:
        warn(f"{root.path}: using {some(list(trees))}, not {some(unused)}")
    if empty := [str(f.path) for tree in trees.values() for f in tree.folders.values() if not f.has_images]:
        warn(f"folders that hold no images are not classes: {some(empty, 3)}")
    _warn_of_others(root.path, [folder for folders in found.values() for folder in folders])
    return dataset


def find_images(paths: Sequence[Path]) -> list[Path | Member]:
    """These files, and the images at any depth in these folders and zips."""
    found: list[Path | Member] = []
    for path in paths:
        if not path.exists():
            raise ScholarError(f"{path} does not exist")
        if is_tree(path):
            found += (tree := list_tree(path)).all_images()
            _warn_of_others(path, [tree])
        else:
            found.append(path)
    return found


def _labelled(folders: Sequence[Tree]) -> Split:
    images = [folder.all_images() for folder in folders]
    labels = np.repeat([folder.name for folder in folders], list(map(len, images)))
    return Split(ImageFiles([image for each in images for image in each]), labels)


def _warn_of_others(root: Path, trees: Sequence[Tree]) -> None:
    if others := [file.name for tree in trees for folder in tree.walk() for file in folder.others]:
        warn(f"{root}: skipped files that are not named as images: {some(others, 3)}")


def _unwrapped(tree: Tree, classes: Collection[str] = ()) -> Tree:
    """Past any folders that only hold one folder of folders."""
    while not tree.images and len(inner := tree.branches) == 1 and inner[0].branches:
        if inner[0].name.casefold() in classes or _holds_most(inner[0]):
            break
        tree = inner[0]
    return tree


def _holds_most(folder: Tree) -> bool:
    """Whether most of a folder's images lie directly in it, which makes it a class."""
    return 2 * len(folder.images) >= sum(len(inner.images) for inner in folder.walk())


def _find_splits(root: Tree, classes: str | None) -> dict[str, Tree]:
    """The training split first. A class may be called "train" too: a split holds folders, and a class images."""
    branches = root.branches
    named = [folder for folder in branches if role_of(folder.name)]
    splits = sorted((f for f in named if not _holds_most(f)), key=lambda folder: role_of(folder.name) != "train")
    roles = [role_of(folder.name) for folder in splits]
    if "train" not in roles:
        _refuse_stray_splits(root, named, classes)
        return {"train": root}
    if len(named) == 1 and (unsure := [folder.name for folder in branches if folder not in named]):
        if classes == "top":
            return {"train": root}
        raise ScholarError(
            f"{root.path}: {splits[0].name} may be the training split, or a class beside {some(unsure, 3)}; "
            f"give --data {splits[0].path}, or --classes top"
        )
    if len(set(roles)) < len(roles):
        raise ScholarError(f"{root.path} has several splits of one kind in {some([f.name for f in splits])}; keep one")
    return {folder.name: folder for folder in splits}


def _refuse_stray_splits(root: Tree, named: Sequence[Tree], classes: str | None) -> None:
    """Splits that hold no classes, or that lie deeper in the tree."""
    names, roles = [folder.name for folder in named], {role_of(folder.name) for folder in named}
    lone = len(root.branches) == 1 and roles and re.fullmatch(r"train(ing)?|test", names[0].casefold())
    if not classes and (lone or (len(roles) > 1 and len(root.branches) <= len(named) + 1)):
        raise ScholarError(
            f"{root.path}: {some(names)} look like splits without class folders; {TABLE}, "
            "or --classes top if they are classes"
        )
    holders = [str(folder.path) for folder in root.walk() if folder is not root and _has_splits(folder)]
    if len(holders) == 1 or (holders and classes != "top"):
        merged = ", or --classes top to ignore the splits" if holders[1:] else ""
        raise ScholarError(f"{root.path} has splits further down; give --data {some(holders, 3)}{merged}")


def _has_splits(tree: Tree) -> bool:
    roles = {role_of(folder.name) for folder in tree.branches} - {None}
    return "train" in roles and len(roles) > 1


def _find_classes(root: Tree, classes: str | None) -> list[Tree]:
    top = root.branches
    if root.images:
        raise ScholarError(
            f"{root.images[0]} is in no class folder; put each class in a folder of its name, or {TABLE}"
        )
    if not top:
        raise ScholarError(f"{root.path} holds no class folders with images")
    leaves = [folder for folder in root.walk() if folder.images]
    only_images = len(leaves) == len(top) > 1 and all(re.fullmatch(PICTURES, leaf.name.casefold()) for leaf in leaves)
    if not classes and not only_images and not all(map(_holds_most, top)):
        _refuse_annotated(root, leaves)
        readings = [f"{len(found)} ({some([folder.name for folder in found], 3)})" for found in (top, leaves)]
        raise ScholarError(
            f"{root.path} has folders within folders; choose the classes: "
            f"--classes top gives {readings[0]}, and --classes leaf gives {readings[1]}"
        )
    seen: dict[str, Tree] = {}
    for folder in leaves if classes == "leaf" else top:
        if classes == "leaf" and folder.branches:
            raise ScholarError(f"{folder.images[0]} is in no innermost folder; move it into one, or use --classes top")
        if (other := seen.setdefault(folder.name.casefold(), folder)) is not folder:
            raise ScholarError(f"'{other.path}' and '{folder.path}' may be one class; merge or rename them, or {TABLE}")
    return list(seen.values())


def _refuse_annotated(root: Tree, folders: Sequence[Tree]) -> None:
    """Data for detection or segmentation have their labels in files, so their folders are not classes."""
    names = {folder.name.casefold() for folder in folders}
    pictures, masks = ([n for n in names if re.search(rf"(^|[\W_])({kind})$", n)] for kind in (PICTURES, ANNOTATIONS))
    annotated = bool(pictures and masks) or any(re.fullmatch(PICTURES, name) for name in names if len(names) <= 2)
    if len(folders) == 1 and not annotated:
        notes = {file.stem for folder in root.walk() for file in folder.others}
        annotated = all(Path(str(image)).stem in notes for image in folders[0].all_images())
    if annotated:
        raise ScholarError(
            f"{folders[0].path.parent}: {some(sorted(names), 3)} looks like data for detection or segmentation, "
            f"not classes; put each class in a folder of its name, or {TABLE}"
        )
