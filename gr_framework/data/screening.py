"""A look at labelled arrays while their rows still have the user's numbers: wild cells must not ruin a table."""

import numpy as np

from gr_framework.console import some, warn
from gr_framework.data import scale
from gr_framework.data.inputs import arranged

SAMPLED = 2000
FAR = 20  # times the range of a column's other values


def screened(x: np.ndarray, y: np.ndarray, name: str) -> np.ndarray:
    """`x`, with its stray cells pulled in. A row that is absurd as a whole is refused."""
    values = arranged(x, name=name)
    if values.dtype.itemsize == 1:
        return x
    extents = scale.extents_of(values)
    if (wild := scale.wild_rows(extents, 1e6 if values.ndim == 2 else 100)).any():
        raise scale.wild_row(int(wild.argmax()), extents, scale.rounded(*scale.range_of(extents[~wild])), name)
    if values.ndim != 2 or len(values) < 10:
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
    sample = values[:: max(1, len(values) // SAMPLED)].astype(np.float64)
    low, middle, high = np.quantile(sample, [0.15, 0.5, 0.85], axis=0)
    core = np.where(high > low, high - low, np.inf)  # a sparse column has no scale to judge by
    away = np.abs(sample - middle) / core
    # Where long tails are the rule, a wide gap is no surprise.
    far = FAR * (1000 if ((away > 2) & (away < FAR)).any(0).mean() > 0.5 else 1)
    reach = np.maximum(values.max(0) - middle, middle - values.min(0)) / core
    strays = {}
    for column in np.flatnonzero(reach > FAR).tolist():
        distance = np.abs(values[:, column] - middle[column])
        ordered = np.sort(distance)[-max(1, len(values) * 15 // 100) - 1 :]
        repeated = ordered[1:] == ordered[-1]  # a code for a missing value, and not a tail
        repeated[-1] = repeated[-2:].sum() == 2
        gaps = np.flatnonzero(ordered[1:] > np.where(repeated, FAR, far) * np.maximum(ordered[:-1], core[column]))
        if len(gaps):
            stray = distance > ordered[gaps[0]]
            few = stray.sum() <= max(3, len(values) // 100) or np.ptp(values[stray, column]) == 0
            if few and all(stray[y == label].mean() < 0.5 for label in np.unique(y[stray])):
                strays[column] = stray
    return strays
