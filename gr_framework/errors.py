"""The one exception that users are meant to read."""

import difflib
from collections.abc import Iterable


class ScholarError(ValueError):
    """A problem that the user can fix. The command line prints it as one line."""


def unknown(what: str, name: str, known: Iterable[str]) -> ScholarError:
    """An error for a mistyped name that offers the nearest valid one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(names)}"
    return ScholarError(f"unknown {what} '{name}'; {hint if names else 'there are none'}")
