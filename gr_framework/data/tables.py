"""Data sets as a CSV or TSV table of image paths and labels."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np

from gr_framework.console import some, warn
from gr_framework.data.dataset import Dataset, Split
from gr_framework.data.images import ImageFiles
from gr_framework.data.labels import Label, tidy
from gr_framework.data.splits import assemble, role_of
from gr_framework.data.trees import MAX_FILES, Member, list_tree
from gr_framework.errors import ScholarError

MAX_BYTES = 2**28
SUFFIXES = (".csv", ".tsv", ".txt")
COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split",),
    "task": ("task",),
}

Row = dict[str, str]


def read_table(path: Path) -> Dataset:
    rows = dict(_rows(path))
    unlabelled = [line for line, row in rows.items() if not row["label"]]
    rows = {line: row for line, row in rows.items() if row["label"]}
    if not 0 < len(rows) <= MAX_FILES:
        raise ScholarError(f"{path} has {len(rows):,} labelled rows; it needs from 1 to {MAX_FILES:,}")
    if all(re.fullmatch(r"-?\d+(\.0+)?", row["label"]) for row in rows.values()):  # pandas writes 1 as 1.0
        rows = {line: row | {"label": row["label"].partition(".")[0]} for line, row in rows.items()}
    files, spellings = _locate(path, rows), dict[str, str]()
    groups: dict[str, list[int]] = {}
    first: dict[str, int] = {}
    for line, row in rows.items():
        row["label"] = spellings.setdefault(row["label"].casefold(), row["label"])
        if blank := [column for column, cell in row.items() if not cell]:
            raise ScholarError(f"{path}, line {line}: the {blank[0]} is empty; fill it in")
        if re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", row["label"]):
            raise ScholarError(f"{path}, line {line}: the label {row['label']} is a spreadsheet's error; correct it")
        if not (role := role_of(row.get("split", "train"))):
            raise ScholarError(f"{path}, line {line}: the split '{row['split']}' is not train, val or test")
        earlier = first.setdefault(str(files[line]), line)
        if earlier == line:
            groups.setdefault(role, []).append(line)
        elif {**rows[earlier], "path": ""} != {**row, "path": ""}:
            raise ScholarError(f"{path}: lines {earlier} and {line} disagree about {row['path']}; keep one")

    tasks = _tasks(path, {line: row["task"] for line, row in rows.items() if "task" in row})

    def split(lines: list[int]) -> Split:
        labels = np.array([rows[line]["label"] for line in lines])
        images = ImageFiles([files[line] for line in lines])
        return Split(images, labels, np.array([tasks[line] for line in lines]) if tasks else None)

    if unlabelled:
        warn(f"{path}: rows without a label are left out: line {some(unlabelled)}")
    return assemble({role: split(lines) for role, lines in groups.items()})


def _tasks(path: Path, cells: dict[int, str]) -> Mapping[int, Label]:
    """All whole numbers, or all names."""
    named = [line for line, cell in cells.items() if not re.fullmatch(r"\d{1,9}(\.0*)?(E\+?0\d)?", cell, re.I)]
    if 0 < len(named) < len(cells):
        raise ScholarError(f"{path}, line {named[0]}: the task '{cells[named[0]]}' is no whole number, as others are")
    return cells if named else {line: int(float(cell)) for line, cell in cells.items()}


def _rows(path: Path) -> Iterator[tuple[int, Row]]:
    """The rows under the header, by line number. The separator is the one that makes a header of a line."""
    if path.stat().st_size > MAX_BYTES:
        raise ScholarError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        raise ScholarError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for header in reader:
                if places := _places(path, header):
                    for cells in reader:
                        if any(cell.strip() for cell in cells[len(header) :]):
                            raise csv.Error(f"more cells than the header; put quotes around text with '{separator}'")
                        row = {name: _text(cells[at]) if at < len(cells) else "" for name, at in places.items()}
                        if any(row.values()) and not _places(path, cells):
                            yield reader.line_num, row
                    return
                if reader.line_num > 20:
                    break
        except csv.Error as error:
            raise ScholarError(f"{path}, line {reader.line_num}: {error}") from error
    raise ScholarError(f"{path} needs a header line that names the columns 'path' and 'label'")


def _places(path: Path, cells: list[str]) -> dict[str, int]:
    """Where each column is, if this line is a header."""
    words = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
    found = {column: next((name for name in names if name in words), None) for column, names in COLUMNS.items()}
    if not (found["path"] and found["label"]):
        return {}
    if twice := [name for name in found.values() if name and words.count(name) > 1]:
        raise ScholarError(f"{path} has two columns named '{twice[0]}'; keep one")
    return {column: words.index(name) for column, name in found.items() if name}


def _text(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking a cell for a formula."""
    return tidy(re.sub(r"^'(?=\s*[=+@-])", "", cell.strip()))


def _locate(table: Path, rows: dict[int, Row]) -> dict[int, Path | Member]:
    """Paths are all relative to the table, or all to the current folder. They may lead into a zip."""

    @cache
    def contents(folder: Path) -> dict[str, Path | Member]:
        """By tidy name, since a table and a disk may spell an accent differently."""
        if folder.suffix.lower() == ".zip" and folder.is_file():
            return {tidy(str(image)): image for image in list_tree(folder).all_images()}
        return {tidy(str(child)): child for child in folder.iterdir()} if folder.is_dir() else {}

    def find(path: Path) -> Path | Member | None:
        if path.is_file():
            return path
        archive = next((parent for parent in path.parents if parent.suffix.lower() == ".zip"), None)
        if archive and archive.is_file():
            return contents(archive).get(tidy(str(path)))
        folder = path.parent if path.parent.is_dir() else find(path.parent)
        return contents(folder).get(tidy(str(folder / path.name))) if isinstance(folder, Path) else None

    paths = {line: Path(row["path"].replace("\\", "/")) for line, row in rows.items()}
    missing = []
    for base in (table.parent, Path()):
        files = {line: file for line, path in paths.items() if path.name and (file := find(base / path))}
        if len(files) == len(paths):
            return files
        missing.append([line for line in paths if line not in files])
    line = min(missing, key=len)[0]
    raise ScholarError(f"{table}, line {line}: there is no file '{rows[line]['path']}', beside the table or from here")
