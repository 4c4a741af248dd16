"""How figures look: their type, each line's style, and names that any reader of a PDF can read."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib import font_manager

Styles = Mapping[str, Mapping[str, Any]]

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#8C6D31")
MARKERS = "os^Dv<P>X"
GREYS = ("#222222", "#666666", "#999999")
DASHES = ("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
FONT = "DejaVu Sans"  # ships with matplotlib
SETTINGS: Any = {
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


def line_styles(names: Iterable[str], guides: Iterable[str] = ()) -> Styles:
    """A style for each name. Guides, such as baselines, are grey, dashed and hollow."""
    styles: dict[str, dict[str, Any]] = {
        name: {"color": colour, "marker": marker} for name, colour, marker in zip(names, cycle(COLOURS), cycle(MARKERS))
    }
    for name, grey, dashes, marker in zip(guides, cycle(GREYS), cycle(DASHES), cycle(MARKERS)):
        styles[name] = {"color": grey, "linestyle": dashes, "linewidth": 1.1, "marker": marker, "fillstyle": "none"}
    return styles


def legible(names: Sequence[str], longest: int) -> dict[str, str]:
    """Each name as a figure shows it: cut short, or else numbered if it would be unreadable or look like another."""
    glyphs = font_manager.get_font(font_manager.findfont(FONT)).get_charmap()

    def drawable(char: str) -> bool:
        return char.isprintable() and ord(char) in glyphs and unicodedata.bidirectional(char) not in ("R", "AL")

    short = {name: name if len(name) <= longest else name[: longest - 1] + "…" for name in names}
    uses = Counter(short.values())
    return {
        name: text if uses[text] == 1 and all(map(drawable, text)) else f"#{number}"
        for number, (name, text) in enumerate(short.items(), 1)
    }
