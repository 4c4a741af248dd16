"""`scholar study`: run every configuration over the seeds, and report them side by side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gr_framework.config.schema import Wandb
from gr_framework.config.settings import flatten
from gr_framework.console import say, show_table
from gr_framework.errors import ScholarError, unknown
from gr_framework.options import split_commas
from gr_framework.reports import causes
from gr_framework.reports.comparison import accuracy_table, by_problem, finding, ranked, summary
from gr_framework.reports.study import write_study_report
from gr_framework.runs.tracking import Tracker
from gr_framework.studies.grid import Design, Grid, read_axes
from gr_framework.studies.jobs import QUALITY_LEVELS
from gr_framework.studies.schedule import Schedule
from gr_framework.studies.seeds import Numbers, paired_seeds


def study(
    out: str | Path | None = None,
    *,
    generators: str | Iterable[Any] | None = None,
    seeds: Numbers = (),
    order_seeds: Numbers = (),
    grid: Grid = (),
    baselines: bool = True,
    quality: str = "judge",
    jobs: int | None = None,
    slurm: Sequence[str] | Mapping[str, Any] | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """`scholar study` in Python: `study("out", generators=["vae", "gan"], seeds=[0, 1], grid={"solver.lr": [...]})`.

    Returns the rows of summary.csv.
    """
    if out is None:
        raise ScholarError("a study needs --out, the folder to write to")
    folder, design = Path(out).expanduser(), Design(flatten(settings), trust_code)
    if not (folder / "study.json").exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise ScholarError(f"{folder} is not empty and holds no study; choose another --out")
    if quality not in QUALITY_LEVELS:
        raise unknown("quality", quality, QUALITY_LEVELS)
    compared, tuned = read_axes({"generator": generators} if generators else {}), read_axes(grid)
    for key, listed in (("seed", seeds), ("order_seed", order_seeds)):
        if key in (*design.shared, *dict(tuned)) and list(split_commas(listed)):
            raise ScholarError(f"give {key} or {key}s, not both")
    methods = design.methods(compared + tuned)
    if slurm is not None and not all(method.portable for method in methods):
        raise ScholarError("objects and data in memory cannot be sent to Slurm; give names and paths")
    runs = Schedule(folder, paired_seeds(seeds, order_seeds, methods[0].config.run.seed), jobs, slurm)
    logging = runs.logging(methods[0])

    if tuned and all(method.config.run.validation for method in methods):
        runs.execute(methods, "none")
        design = replace(design, shared=design.shared | {"validation": False})
        methods = [design.chosen(method) for method in runs.most_accurate(methods, per_generator=bool(compared))]
    runs.execute(methods, quality)
    if baselines:  # last, because a buffer's size is its generator's
        runs.execute(design.baselines(methods, runs.generator_bytes()), quality)
    rows = _report(folder, logging)
    if runs.failures:
        raise ScholarError(f"{len(runs.failures)} of the runs failed; the same command tries them again")
    return rows


def _report(folder: Path, logging: Wandb) -> list[dict[str, Any]]:
    everything = write_study_report(folder)
    with Tracker(logging, folder, {}, "study") as tracker:
        rows = summary(everything)
        tracker.log_table("comparison", list(rows[0]), [list(row.values()) for row in rows])
    for group in reversed(by_problem(everything)):
        table = accuracy_table(group)
        show_table(table.header, table.rows)
        say(finding(group))
        for method in ranked(group):
            if measured := causes.measured(method.runs):
                say(causes.largest_cause(method.label, measured))
    say(f"summary.csv and report.html are in {folder}")
    return rows
