"""`scholar study`: run every arm over the seeds, and report them side by side."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gr_framework.config.resolution import Wandb
from gr_framework.config.settings import flatten
from gr_framework.console import say, show_table, warn
from gr_framework.errors import ScholarError
from gr_framework.files import read_json, write_atomically, write_json
from gr_framework.options import split_commas
from gr_framework.reports.study import write_study_report
from gr_framework.runs.tracking import Tracker
from gr_framework.studies.grid import Arm, Design
from gr_framework.studies.jobs import Job, run_locally, run_on_slurm


def study(
    out: str | Path | None = None,
    *,
    generators: str | None = None,
    seeds: str = "",
    grid: Sequence[str] = (),
    baselines: bool = True,
    quality: str = "judge",
    jobs: int | None = None,
    slurm: Sequence[str] | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> None:
    if out is None:
        raise ScholarError("a study needs --out, the folder to write to")
    folder, design = Path(out).expanduser(), Design(flatten(settings), trust_code)
    if not (folder / "study.json").exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise ScholarError(f"{folder} is not empty and holds no study; choose another --out")
    listed = split_commas(seeds)
    if not all(seed.isdecimal() for seed in listed) or (listed and "seed" in design.shared):
        raise ScholarError(f"--seeds {seeds}: give whole numbers, such as 0,1,2, and no --seed")
    methods = design.methods([*([f"generator={generators}"] if generators else []), *grid])
    numbers = list(dict.fromkeys(map(int, listed))) or [methods[0].config.run.seed]
    arms: list[Arm] = []
    failures: list[str] = []

    def execute(wave: Sequence[Arm]) -> None:
        arms.extend(wave)
        _write_record(folder, arms, numbers, failures)
        pending = [job for arm in wave for seed in numbers if not (job := _job(folder, arm, seed, quality)).done]
        say(f"{len(pending)} runs to do; {len(wave) * len(numbers) - len(pending)} are finished already.")
        for job, error in run_locally(pending, jobs) if slurm is None else run_on_slurm(pending, folder, slurm):
            if error:
                failures.append(f"{job.name} failed: {error}")
                warn(failures[-1])
            else:
                say(f"{job.name} finished.")
        _write_record(folder, arms, numbers, failures)

    execute(methods)
    if baselines:  # second, because a buffer's size is its generator's
        results = ((arm, folder / arm.folder(seed) / "results.json") for arm in methods for seed in numbers[::-1])
        sizes = {arm.key: read_json(path)["generator_bytes"] for arm, path in results if path.exists()}
        execute(design.baselines(methods, sizes))
    table, finding = write_study_report(folder)
    with Tracker(_grouped(methods[0], folder), folder, {}, "study") as tracker:
        tracker.log_table("comparison", table.header, table.rows)
    show_table(table.header, table.rows)
    say(finding)
    say(f"summary.csv and report.html are in {folder}")
    if failures:
        raise ScholarError(f"{len(failures)} of the runs failed; the same command tries them again")


def _grouped(arm: Arm, folder: Path) -> Wandb:
    return arm.config.wandb.model_copy(update={"group": arm.config.wandb.group or folder.resolve().name})


def _job(folder: Path, arm: Arm, seed: int, quality: str) -> Job:
    config = replace(arm.config, run=arm.config.run.model_copy(update={"seed": seed}), wandb=_grouped(arm, folder))
    out = folder.resolve() / arm.folder(seed)
    write_atomically(out.with_suffix(".yaml"), config.to_yaml())
    return Job(f"{arm.label}, seed {seed}", out, quality if config.run.generator else "none")


def _write_record(folder: Path, arms: Sequence[Arm], seeds: Sequence[int], failures: Sequence[str]) -> None:
    listed = [{"label": a.label, "role": a.role, "runs": [a.folder(seed).as_posix() for seed in seeds]} for a in arms]
    write_json(folder / "study.json", {"arms": listed, "failures": failures})
