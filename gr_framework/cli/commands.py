"""One function per command. Each imports only what it uses."""

from typing import Any


def train(**settings: Any) -> None:
    from gr_framework.runs.runner import train

    train(**settings)
