"""Folders and zips, listed as trees of files. A zip is read in place, so no copy of it is made."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gr_framework.data.labels import natural, tidy
from gr_framework.errors import ScholarError

MAX_FILES = 500_000
MAX_DEPTH = 100
MAX_MEMBER_BYTES, MAX_ZIP_BYTES = 2**29, 2**36
READABLE = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif"}
READABLE |= {".heic", ".heif"}
UNREADABLE = {".cr2", ".cr3", ".nef", ".arw", ".dng", ".jxl"}  # pictures, so never skipped silently
LITTER = {"__macosx", "@eadir", "__pycache__", "$recycle.bin", "thumbs.db", "desktop.ini"}


@dataclass(frozen=True, eq=False)
class Member:
    """A file in a zip, named as if the zip were a folder."""

    path: Path
    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo

    def __str__(self) -> str:
        return str(self.path)

    @property
    def suffix(self) -> str:
        return self.path.suffix

    def read_bytes(self) -> bytes:
        try:
            if self.entry.file_size > MAX_MEMBER_BYTES:
                raise ValueError(f"it unpacks to over the limit of {MAX_MEMBER_BYTES // 2**20} MiB")
            with self.archive.open(self.entry) as file:
                return file.read(self.entry.file_size)
        except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            reason = "it is encrypted; unpack the zip first" if self.entry.flag_bits & 1 else error
            raise ScholarError(f"cannot read {self}: {reason}") from error


@dataclass(eq=False)
class Tree:
    path: Path
    images: list[Path | Member] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    folders: dict[str, "Tree"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return tidy(self.path.name)

    @property
    def has_images(self) -> bool:
        """At any depth."""
        return bool(self.images) or any(folder.has_images for folder in self.folders.values())

    @property
    def branches(self) -> list["Tree"]:
        full = (folder for folder in self.folders.values() if folder.has_images)
        return sorted(full, key=lambda folder: natural(folder.name))

    def walk(self) -> Iterator["Tree"]:
        yield self
        for name in sorted(self.folders, key=lambda name: natural(tidy(name))):
            yield from self.folders[name].walk()

    def all_images(self) -> list[Path | Member]:
        found = [
            image for folder in self.walk() for image in sorted(folder.images, key=lambda f: natural(tidy(str(f))))
        ]
        if raw := next((image for image in found if image.suffix.lower() in UNREADABLE), None):
            raise ScholarError(f"cannot read {raw}: convert {raw.suffix.lower()} files to JPEG or PNG")
        return found

    def add(self, file: Path | Member) -> None:
        if file.suffix.lower() in READABLE or file.suffix.lower() in UNREADABLE:
            self.images.append(file)
        else:
            self.others.append(Path(str(file)))


def is_tree(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def list_tree(path: Path) -> Tree:
    return _list_folder(path) if path.is_dir() else _list_zip(path)


def _list_folder(root: Path) -> Tree:
    top, count = Tree(root), 0
    pending, seen = [(top, root.resolve())], {root.resolve(): root}
    above = {root.resolve(), *root.resolve().parents}
    while pending:
        tree, real = pending.pop()
        for child in filter(lambda child: _is_visible(child.name), sorted(tree.path.iterdir())):
            if child.is_file():
                tree.add(child)
            elif child.is_dir():
                target = child.resolve()
                if target in above or real.is_relative_to(target):  # a link back up the tree adds nothing
                    continue
                if seen.setdefault(target, child) != child:
                    raise ScholarError(f"{seen[target]} and {child} are the same folder; remove the link")
                tree.folders[child.name] = Tree(child)
                pending.append((tree.folders[child.name], target))
            elif not child.exists():
                raise ScholarError(f"{child} is a link to {child.readlink()}, which is missing; mend or remove it")
        _check_limits(root, count := count + len(tree.images), len(tree.path.parts) - len(root.parts))
    return top


def _list_zip(path: Path) -> Tree:
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise ScholarError(f"cannot read {path} as a zip: {error}") from error
    if sum(entry.file_size for entry in archive.infolist()) > MAX_ZIP_BYTES:
        raise ScholarError(f"{path} unpacks to over the limit of {MAX_ZIP_BYTES // 2**30} GiB; unpack it first")
    top, count = Tree(path), 0
    for entry in archive.infolist():
        parts = [part for part in _name_of(entry).replace("\\", "/").split("/") if part not in ("", ".")]
        if ".." in parts:
            raise ScholarError(f"{path} holds {entry.filename}, which lies outside it; make the zip again")
        if parts and not entry.is_dir() and all(map(_is_visible, parts)):
            tree = top
            _check_limits(path, count := count + 1, len(parts))
            for name in parts[:-1]:
                tree = tree.folders.setdefault(name, Tree(tree.path / name))
            tree.add(Member(tree.path / parts[-1], archive, entry))
    return top


def _name_of(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write names in UTF-8 without the flag that says so."""
    try:
        return entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in LITTER


def _check_limits(root: Path, files: int, depth: int) -> None:
    if files > MAX_FILES or depth > MAX_DEPTH:
        raise ScholarError(f"{root} is past the limit of {MAX_FILES:,} images or {MAX_DEPTH} levels of folders")
