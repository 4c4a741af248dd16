"""Time every part of the framework, beside its matrix work alone and beside Avalanche if that is installed."""

import argparse
import io
import os
import re
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import torch

from benchmarks.cases import all_cases
from benchmarks.measure import HEADER, measure, peak_flops
from benchmarks.workload import SIZES
from gr_framework import ScholarError
from gr_framework.console import say, show_table, warn
from gr_framework.files import write_atomically
from gr_framework.reports.tables import Table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, help="default: each in turn")
    parser.add_argument("--only", type=re.compile, default="", metavar="PATTERN", help="the cases whose names match")
    parser.add_argument("--repeats", type=int, choices=range(1, 10), default=1, metavar="N", help="keep the best of N")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write the table here")
    arguments = parser.parse_args()

    peak, rows = peak_flops(), []
    say(f"Matrix products peak at {peak / 1e9:.0f} GFLOPS on {torch.get_num_threads()} CPU threads.")
    for size in [arguments.size] if arguments.size else SIZES:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(WANDB_MODE="disabled", SCHOLAR_CACHE=f"{folder}/cache")
            for case in all_cases(SIZES[size], Path(folder)):
                if not arguments.only.search(case.name):
                    continue
                try:
                    with redirect_stdout(io.StringIO()):
                        rows.append([case.name, size, *measure(case, peak, arguments.repeats)])
                except ScholarError as error:  # such as weights that cannot be fetched
                    warn(f"{case.name} is left out: {error}")
    table = Table(["Case", "Size", *HEADER], rows)
    show_table(table.header, table.rows)
    if arguments.csv:
        write_atomically(arguments.csv, table.to_csv())


if __name__ == "__main__":
    main()
