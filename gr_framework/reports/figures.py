"""Vector figures, sized for one column of a paper."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from gr_framework.reports.styles import SETTINGS, Styles, legible

MOST_LABELS = 20
MOST_CELLS = 100  # along one side of a heat map
MOST_MARKERS = 20  # along one line

Series = Mapping[str, Mapping[int, Sequence[float]]]  # name -> x -> one value per seed
Points = Mapping[str, Sequence[tuple[float, float]]]


class Drawing(NamedTuple):
    draw: Callable[[Axes], None]
    shown: Mapping[str, str]  # how it writes each of the user's names
    size: tuple[float, float] = (4.6, 3.5)


def render(drawing: Drawing, footnote: str) -> dict[str, bytes]:
    """The drawing as SVG and as PDF."""
    files = {}
    with matplotlib.rc_context(SETTINGS):
        figure = Figure(figsize=drawing.size, layout="constrained")
        drawing.draw(figure.subplots())
        figure.supxlabel(footnote, fontsize=7, color="#515b66", x=0.99, ha="right")
        for suffix, undated in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
            figure.savefig(file := io.BytesIO(), format=suffix, metadata=undated)
            figure.set_layout_engine("none")  # it is laid out now, and that is half of the work
            files[suffix] = file.getvalue()
    return files


def curves(series: Series, styles: Styles, x_title: str, y_title: str) -> Drawing:
    """Means with a band of one standard deviation."""

    def plot(axes: Axes, name: str) -> Any:
        x = list(series[name])
        mean, sd = np.array([_mean_and_sd(values) for values in series[name].values()]).reshape(-1, 2).T
        axes.fill_between(x, mean - sd, mean + sd, color=styles[name]["color"], alpha=0.15, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return axes.plot(x, mean, markevery=1 + len(x) // MOST_MARKERS, **styles[name])[0]

    return _with_legend(list(series), plot, x_title, y_title)


def scatter(groups: Points, styles: Styles, x_title: str, y_title: str) -> Drawing:
    def plot(axes: Axes, name: str) -> Any:
        return axes.plot(*np.reshape(groups[name], (-1, 2)).T, alpha=0.75, **_unjoined(styles[name]))[0]

    return _with_legend(list(groups), plot, x_title, y_title)


def trade_off(groups: Points, styles: Styles, cost_title: str, y_title: str) -> Drawing:
    """Each group's mean, with bars of one standard deviation, against a cost on a logarithmic axis."""

    def plot(axes: Axes, name: str) -> Any:
        (x, x_sd), (y, y_sd) = map(_mean_and_sd, zip(*groups[name], strict=True))
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(_PlainLog())
        axes.xaxis.set_minor_formatter(_PlainLog(minor_thresholds=(2, 0.5)))
        return axes.errorbar(x, y, y_sd, x_sd, markersize=6, elinewidth=1, **_unjoined(styles[name]))[0]

    return _with_legend(list(groups), plot, cost_title, y_title)


def dots(groups: Mapping[str, Sequence[Sequence[float]]], styles: Styles, kinds: Sequence[str], title: str) -> Drawing:
    """Each group's mean of each kind of score, with bars of one standard deviation."""

    def plot(axes: Axes, name: str) -> Any:
        mean, sd = np.array([_mean_and_sd(values) for values in groups[name]]).T
        offset = 0.6 * ((list(groups).index(name) + 0.5) / len(groups) - 0.5)
        axes.set_xticks(range(len(kinds)), kinds)
        axes.set_xlim(-0.5, len(kinds) - 0.5)
        x = np.arange(len(kinds)) + offset
        return axes.errorbar(x, mean, sd, markersize=6, elinewidth=1, **_unjoined(styles[name]))[0]

    return _with_legend(list(groups), plot, "", title)


def heat_map(percents: np.ndarray, names: Sequence[str] | range, x_title: str, y_title: str) -> Drawing:
    """A square table. A range of `names` numbers the axes, and may be longer than the table."""
    shown = {} if isinstance(names, range) else legible(names, 14)
    low, high = (names.start - 0.5, names.stop - 0.5) if isinstance(names, range) else (-0.5, len(names) - 0.5)

    def draw(axes: Axes) -> None:
        extent = low, high, high, low
        image = axes.imshow(percents, "Blues", vmin=0, vmax=100, interpolation="none", aspect="auto", extent=extent)
        axes.set(xlabel=x_title, ylabel=y_title)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        if shown:
            slanted: Any = {"rotation": 45, "ha": "right"} if max(map(len, shown.values())) > 3 else {}
            axes.set_xticks(range(len(names)), shown.values(), **slanted)
            axes.set_yticks(range(len(names)), shown.values())
        else:
            axes.locator_params(integer=True, min_n_ticks=1)
        if len(names) > 12:
            axes.figure.colorbar(image, label="%")
            return
        for (row, column), value in np.ndenumerate(percents):
            if value >= 0.5 or (value >= 0 and len(names) <= 6):
                text, colour = f"{value:.{int(len(names) <= 6)}f}", "white" if value > 55 else "black"
                axes.text(low + 0.5 + column, low + 0.5 + row, text, ha="center", va="center", color=colour, size=8)

    return Drawing(draw, shown)


def sheet(bands: Mapping[str, np.ndarray], classes: Sequence[str]) -> Drawing:
    """Bands of pictures, one above another, each with a block for every class."""
    columns, rows = legible(classes, 10), legible(list(bands), 24)
    if numbered := [name for name, text in rows.items() if text.startswith("#")]:  # apart from the classes' numbers
        rows |= {name: f"#{rows[name]}" for name in numbered}

    def draw(axes: Axes) -> None:
        for row, band in enumerate(bands.values()):
            axes.imshow(band, interpolation="none", extent=(0, len(classes), row + 0.95, row + 0.05))
        axes.set(xlim=(0, len(classes)), ylim=(len(bands), 0))
        axes.set_xticks(np.arange(len(classes)) + 0.5, columns.values())
        axes.set_yticks(np.arange(len(bands)) + 0.5, rows.values())
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    return Drawing(draw, columns | rows, (9.4, 0.5 + 0.8 * len(bands)))


class _PlainLog(LogFormatter):
    """Labels the ticks that matplotlib would, as plain numbers."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _with_legend(names: Sequence[str], plot: Callable[[Axes, str], Any], x_title: str, y_title: str) -> Drawing:
    shown = legible(names, 56) if len(names) > 1 else {}
    columns = max(1, min(4, 66 // (6 + max(map(len, shown.values()), default=0))))

    def draw(axes: Axes) -> None:
        handles = [plot(axes, name) for name in names]
        axes.set(xlabel=x_title, ylabel=y_title, axisbelow=True)
        axes.grid(axis="y", color="#e6e6e6")
        if shown:
            axes.figure.legend(handles, shown.values(), loc="outside upper center", ncols=columns)

    return Drawing(draw, shown, (4.6, max(3.5, 3 + 0.17 * len(shown) / columns)))


def _unjoined(style: Mapping[str, Any]) -> dict[str, Any]:
    return {**style, "linestyle": "none"}


def _mean_and_sd(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=len(values) > 1))
