"""A run's saved samples, on its own page and beside other runs'."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from gr_framework.config.schema import RunOptions
from gr_framework.config.settings import read_config
from gr_framework.reports.figures import Drawing, sheet
from gr_framework.reports.grids import png, read_tiles
from gr_framework.reports.page import Picture
from gr_framework.reports.tables import Table, thinned
from gr_framework.scholar.checkpoint import read_manifest

Tiles = dict[tuple[int, str], np.ndarray]  # by task and class


def sample_table(run: Path) -> Table | None:
    """Classes down, tasks across: at most 20 and 5 of them, evenly spaced."""
    if not (tasks := _pictured_tasks(run)):
        return None
    columns = _real(run, tasks[-1]) | {f"After task {task}": _tiles(run, task) for task in thinned(tasks, 5)}

    def strip(title: str, key: tuple[int, str]) -> Picture | str:
        if key not in columns[title]:
            return ""
        return Picture(png(Image.fromarray(np.hstack(list(columns[title][key][:4])))), f"{key[1]}: {title}")

    classes = list(columns[f"After task {tasks[-1]}"])
    rows = [[key[1], *(strip(title, key) for title in columns)] for key in thinned(classes, 20)]
    return Table(["Class", *columns], rows)


def side_by_side(runs: Mapping[str, Path]) -> Drawing | None:
    """Each run's last samples of up to ten classes, above real ones."""
    last = {name: (run, tasks[-1]) for name, run in runs.items() if (tasks := _pictured_tasks(run))}
    if not last:
        return None
    tiles = {name: _tiles(*place) for name, place in last.items()} | _real(*next(iter(last.values())))
    by_class = {name: {label: x for (_, label), x in reversed(found.items())} for name, found in tiles.items()}
    in_order = dict.fromkeys(label for _, label in next(iter(tiles.values())))
    classes = thinned([label for label in in_order if all(label in found for found in by_class.values())], 10)
    bands = {name: [_square(found[label]) for label in classes] for name, found in by_class.items()}
    return sheet({name: np.hstack(squares) for name, squares in bands.items()}, classes) if classes else None


def _pictured_tasks(run: Path) -> list[int]:
    """Version 0.1 kept pictures of the user's own data unasked, and they can be near-copies."""
    tasks = sorted(int(path.stem.removeprefix("task-")) for path in run.glob("samples/task-[0-9][0-9]*[0-9].png"))
    if not tasks:
        return []
    options = RunOptions.from_settings(read_config(run / "config.yaml"))
    return tasks if options.may_expose(options.show_samples or options.show_real or None) else []


def _real(run: Path, task: int) -> dict[str, Tiles]:
    return {"Real": _tiles(run, task, real=True)} if (run / "samples" / "real.png").exists() else {}


def _tiles(run: Path, task: int, real: bool = False) -> Tiles:
    conditions = read_manifest(run, task).conditions
    tiles = read_tiles(run / "samples" / ("real.png" if real else f"task-{task:03}.png"), len(conditions))
    return {(condition.task, str(condition.label)): x for condition, x in zip(conditions, tiles, strict=True)}


def _square(tiles: np.ndarray) -> np.ndarray:
    """Four tiles in a white frame."""
    square = np.vstack([np.hstack(list(tiles[:2])), np.hstack(list(tiles[2:4]))])
    return np.pad(square, ((0, 0), (3, 3), (0, 0)), constant_values=255)
