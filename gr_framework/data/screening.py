"""A look at labelled arrays while their rows still have the user's numbers: wild cells must not ruin a table."""

import numpy as np

from gr_framework.console import some, warn
from gr_framework.data import scale
from gr_framework.data.inputs import arranged
from gr_framework.data.public import PRIVATE

MIN_ROWS, SAMPLED = 20, 2000
FAR = 20  # times the range of a column's other values


def screened(x: np.ndarray, y: np.ndarray, name: str) -> np.ndarray:
    """`x`, with its stray cells pulled in. A row that is absurd as a whole is refused."""
    values = arranged(x, name=name)
    if values.dtype.itemsize == 1 or PRIVATE.get():
        return x
    extents = scale.extents_of(values)
    if (wild := scale.wild_rows(extents, 1e6 if values.ndim == 2 else 100)).any():
        raise scale.wild_row(int(wild.argmax()), extents, scale.rounded(*scale.range_of(extents[~wild])), name)
    if values.ndim != 2 or len(values) < MIN_ROWS:
        return x
    mended, rows = x, set()
    for column, stray in _stray_cells(values, y).items():
        mended = values.copy() if mended is x else mended
        others = values[~stray, column]
        mended[stray, column] = values[stray, column].clip(others.min(), others.max())
        rows.update(np.flatnonzero(stray).tolist())
    if rows:
        first = values[min(rows)][values[min(rows)] != mended[min(rows)]][0]
        warn(
            f"{name}: row {some(sorted(rows))}: values such as {first:g} lie far from the rest of their column, "
            "and were moved to its edge"
        )
    return mended


def _stray_cells(values: np.ndarray, y: np.ndarray) -> dict[int, np.ndarray]:
    """By column, a few cells that a wide gap parts from the rest, and that are not a class of their own."""
    middle, spread, long_tailed = _column_statistics(values[:: max(1, len(values) // SAMPLED)].astype(np.float64))
    reach = np.maximum(values.max(0) - middle, middle - values.min(0)) / spread
    strays = {}
    for column in np.flatnonzero(reach > FAR).tolist():
        cells = values[:, column]
        distance = np.abs(cells - middle[column])
        ordered = np.sort(distance)[-max(1, len(cells) * 15 // 100) - 1 :]
        gaps = ordered[1:] / np.maximum(ordered[:-1], spread[column])
        stray = distance > ordered[gaps.argmax()]
        repeated = stray.sum() > 1 and np.ptp(cells[stray]) == 0
        is_code = repeated or np.array_equal(stray, cells < 0)  # as for a missing value; no tail looks like this
        wide = gaps.max() > (1000 * FAR if long_tailed[column] and not is_code else FAR)
        few = is_code or stray.sum() <= max(3, len(cells) // 100)
        if wide and few and all(stray[y == label].mean() < 0.5 for label in np.unique(y[stray])):
            strays[column] = stray
    return strays


def _column_statistics(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's middle and spread, and whether the table has such long tails that a gap is no surprise.

    A column that is mostly one value has no spread of its own, so it is judged by the sizes of whole rows.
    """
    low, middle, high = np.quantile(sample, [0.15, 0.5, 0.85], axis=0)
    usual_row, large_row = np.quantile(np.abs(sample).max(1), [0.5, 0.85])
    dense = (low < middle) & (middle < high)
    spread = np.where(dense, high - low, 2 * large_row or np.inf)
    away = np.abs(sample - middle) / spread
    tailed_columns = ((away > 2) & (away < FAR)).any(0)
    return middle, spread, np.where(dense, tailed_columns.sum() > dense.sum() / 2, large_row > 2.5 * usual_row)
