"""Text for the terminal. Names from the user's data are never read as markup or control codes."""

import os
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(text: object) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def _for_output(text: object) -> str:
    """With escapes for what the output's encoding lacks, as when Windows redirects it to a file."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def is_first_process() -> bool:
    """Under torchrun, one process speaks and writes for all."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


def say(text: str) -> None:
    if is_first_process():
        print(_for_output(text), flush=True)


def warn(text: str) -> None:
    if is_first_process():
        print(f"warning: {printable(text)}", file=sys.stderr, flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(Text(_for_output(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_for_output(cell)) for cell in row))
    if is_first_process():
        Console(width=None if sys.stdout.isatty() else 200).print(table)


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.1%}"


def some(items: Sequence[object], most: int = 6) -> str:
    """A list for one line, cut short if it is long."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
