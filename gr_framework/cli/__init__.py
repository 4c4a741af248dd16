"""The `scholar` command. Nothing here imports torch until a command runs."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from gr_framework.cli.parser import parse
from gr_framework.errors import ScholarError


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # collecting torch's objects on the way out takes a quarter of a short command
    try:
        command, arguments = parse(sys.argv[1:] if argv is None else argv)
        getattr(importlib.import_module("gr_framework.cli.commands"), command)(**arguments)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ScholarError, OSError) as error:
        from gr_framework.console import printable

        print(f"error: {printable(' '.join(str(error).split()))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. No finished task is lost; the same command goes on.", file=sys.stderr)
        return 130
    return 0
