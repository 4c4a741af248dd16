"""Vector figures, sized for one column of a paper."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gr_framework.console import printable

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#8C6D31")
MARKERS = "os^Dv<P>X"
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.markersize": 4,
    "text.parse_math": False,  # a class may have $ in its name
    "svg.fonttype": "none",
    "svg.hashsalt": "gr-framework",
    "pdf.fonttype": 42,
}
MOST_LABELS = 20

Drawing = Callable[[Axes], None]
Series = Mapping[str, Mapping[int, Sequence[float]]]  # name -> x -> one value per seed


def render(drawing: Drawing) -> dict[str, bytes]:
    """The drawing as SVG and as PDF."""
    files = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # in the SVG, the browser's fonts draw any script
        figure = Figure(figsize=(4.6, 3.5), layout="constrained")
        drawing(figure.subplots())
        for suffix, undated in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
            figure.savefig(file := io.BytesIO(), format=suffix, metadata=undated)
            files[suffix] = file.getvalue()
    return files


def curves(series: Series, x_title: str, y_title: str, guides: Series | None = None) -> Drawing:
    """Means with a band of one standard deviation. Guides are grey and dashed."""

    def draw(axes: Axes) -> None:
        styles: list[dict[str, Any]] = [
            {"color": colour, "marker": marker} for _, colour, marker in zip(series, cycle(COLOURS), cycle(MARKERS))
        ]
        dashes = cycle(["--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))])
        styles += [{"color": "#444444", "linestyle": next(dashes), "linewidth": 1.1} for _ in guides or {}]
        named: list[tuple[str, Any]] = [*series.items(), *(guides or {}).items()]
        lines = []
        for (_, points), style in zip(named, styles, strict=True):
            mean = np.array([np.mean(values) for values in points.values()])
            sd = np.array([np.std(values, ddof=len(values) > 1) for values in points.values()])
            lines += axes.plot(list(points), mean, **style)
            axes.fill_between(list(points), mean - sd, mean + sd, color=style["color"], alpha=0.15, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        _finish(axes, x_title, y_title, lines, [name for name, _ in named])

    return draw


def scatter(groups: Mapping[str, Sequence[tuple[float, float]]], x_title: str, y_title: str) -> Drawing:
    def draw(axes: Axes) -> None:
        clouds = [
            axes.scatter(
                [x for x, _ in points],
                [y for _, y in points],
                s=18,
                color=colour,
                marker=marker,
                alpha=0.75,
                linewidths=0,
            )
            for points, colour, marker in zip(groups.values(), cycle(COLOURS), cycle(MARKERS))
        ]
        _finish(axes, x_title, y_title, clouds, list(groups))

    return draw


def heat_map(
    percents: np.ndarray, columns: Sequence[object], rows: Sequence[object], x_title: str, y_title: str
) -> Drawing:
    def draw(axes: Axes) -> None:
        image = axes.imshow(percents, cmap="Blues", vmin=0, vmax=100, interpolation="none", aspect="auto")
        axes.set(xlabel=x_title, ylabel=y_title)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        if max(percents.shape) <= MOST_LABELS:
            slanted: Any = {"rotation": 45, "ha": "right"} if max(map(len, map(str, columns))) > 3 else {}
            axes.set_xticks(range(len(columns)), map(_short, columns), **slanted)
            axes.set_yticks(range(len(rows)), map(_short, rows))
        if max(percents.shape) > 12:
            axes.figure.colorbar(image, label="%")
            return
        for (row, column), value in np.ndenumerate(percents):
            if value >= 0.5 or (value >= 0 and len(rows) <= 6):
                text, colour = f"{value:.{int(len(columns) <= 6)}f}", "white" if value > 55 else "black"
                axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)

    return draw


def _finish(axes: Axes, x_title: str, y_title: str, handles: Sequence[Any], names: Sequence[str]) -> None:
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.grid(axis="y", color="#e6e6e6")
    axes.set_axisbelow(True)
    if 1 < len(names) <= MOST_LABELS:
        columns = max(1, min(4, 60 // (4 + max(map(len, names)))))
        axes.figure.legend(handles, [_short(name, 60) for name in names], loc="outside upper center", ncols=columns)


def _short(name: object, most: int = 14) -> str:
    text = printable(name)
    return text if len(text) <= most else text[: most - 1] + "…"
