"""`scholar predict`."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from gr_framework.data.arrays import read_unlabelled
from gr_framework.data.decoding import File
from gr_framework.data.folders import find_images
from gr_framework.data.images import ImageFiles
from gr_framework.errors import ScholarError
from gr_framework.reports.tables import Table
from gr_framework.scholar.scholar import Scholar

CHUNK = 1024  # files in memory at once
FALSE_ALARMS = 0.05
HEADER = ("path", "label", "probability", "novelty")


def require_replaceable(csv: Path) -> None:
    """Predictions may replace earlier ones, but not a photograph or the user's own table."""
    if csv.suffix.lower() not in (".csv", ".txt", ""):
        raise ScholarError(f"--csv {csv} does not look like a CSV file's name")
    if csv.is_file():
        with csv.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(100).strip()
        if header not in ("", ",".join(HEADER), ",".join(HEADER[:3])):
            raise ScholarError(f"{csv} holds a table of your own, which would be lost; give --csv another name")


def label_inputs(scholar: Scholar, inputs: Sequence[Path], task: int | None, false_alarms: float | None) -> Table:
    """With `false_alarms`, a row has no label if it is stranger than all but that share of known classes' rows."""
    if task and scholar.scenario != "task":
        raise ScholarError(f"--task is for task-IL runs; for the scholar as it was then, use --after-task {task}")
    rows: list[tuple[Any, ...]] = []
    for names, x in _chunks(find_images(inputs)):
        encoded = scholar.encode(x)
        confidences, outputs = scholar.predict_proba(encoded, task).max(1)
        labels = [scholar.classes[output] for output in outputs.tolist()]
        numbers = [confidences.tolist()]
        if false_alarms is not None:
            numbers.append(scholar.novelty(encoded).tolist())
            labels = [
                "" if novelty > 1 - false_alarms else label for label, novelty in zip(labels, numbers[1], strict=True)
            ]
        rows += zip(names, labels, *([round(value, 4) for value in column] for column in numbers), strict=True)
    if not rows:
        raise ScholarError(f"no images in {', '.join(map(str, inputs))}")
    return Table(HEADER[: len(rows[0])], rows)


def _chunks(paths: Sequence[File]) -> Iterator[tuple[list[str], object]]:
    if other := next((path for path in paths if str(path).lower().endswith((".npy", ".csv", ".tsv"))), None):
        raise ScholarError(f"predict takes images, folders, zips and .npz files with an array 'x', not {other}")
    for is_array, group in groupby(paths, lambda path: str(path).lower().endswith(".npz")):
        files = list(group)
        if is_array:
            for path in files:
                x = read_unlabelled(Path(str(path)))
                yield [f"{path}[{row}]" for row in range(len(x))], x
        else:
            for start in range(0, len(files), CHUNK):
                yield list(map(str, files[start : start + CHUNK])), ImageFiles(files[start : start + CHUNK])
