"""Tables for files. The user's names stay plain text in each format."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, TypeVar

T = TypeVar("T")

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
LATEX |= {char: f"\\{char}" for char in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def to_csv(self) -> str:
        file = io.StringIO()
        csv.writer(file).writerows([map(_not_a_formula, row) for row in (self.header, *self.rows)])
        return file.getvalue()

    def to_latex(self) -> str:
        """Needs the booktabs package."""
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "l" + "r" * (len(self.header) - 1)
        return "\n".join(
            [
                rf"\begin{{tabular}}{{{columns}}}",
                r"\toprule",
                head,
                r"\midrule",
                *body,
                r"\bottomrule",
                r"\end{tabular}",
                "",
            ]
        )


def mean_and_sd(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None, stdev(known) if len(known) > 1 else None


def plus_minus(values: Sequence[float | None], scale: float = 1, digits: int = 1) -> str:
    """The mean, and the standard deviation if the values differ."""
    mean, sd = mean_and_sd(values)
    if mean is None:
        return "n/a"
    return f"{scale * mean:z.{digits}f}" + (f" ± {scale * sd:.{digits}f}" if sd else "")


def thinned(items: Sequence[T], most: int) -> list[T]:
    """At most `most` items, evenly spaced, with the first and the last."""
    positions = {round(step * (len(items) - 1) / (most - 1)) for step in range(most)}
    return [item for position, item in enumerate(items) if position in positions]


def _not_a_formula(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-[0-9.]+", cell)
    return f"'{cell}" if risky else cell


def _latex(cell: Any) -> str:
    return "".join(LATEX.get(char, char) for char in str(cell))
