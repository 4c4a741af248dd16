"""`scholar study`: every combination of some settings, over seeds, beside the honest baselines."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from gr_framework import registry
from gr_framework.console import say, show_table, warn
from gr_framework.data.cache import content_key
from gr_framework.errors import ScholarError
from gr_framework.files import read_json, write_atomically, write_json
from gr_framework.options import split_commas
from gr_framework.reports.study import write_study_report
from gr_framework.runs.config import Config
from gr_framework.runs.folder import identity
from gr_framework.runs.jobs import Job, run_locally, run_on_slurm
from gr_framework.runs.settings import Settings, flatten, normal_key
from gr_framework.runs.setup import set_up
from gr_framework.runs.tracking import Tracker

MAX_RUNS = 2000


@dataclass(frozen=True)
class Arm:
    label: str
    role: str
    varied: Settings
    config: Config
    key: str  # of everything but the seed

    def folder(self, seed: int) -> Path:
        return Path(
            "runs", f"{re.sub('[^a-z0-9]+', '-', self.label.lower())[:40].strip('-')}-{self.key[:8]}", f"seed-{seed}"
        )


def study(
    out: str | Path | None = None,
    *,
    generators: Any = None,
    seeds: Any = None,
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
    folder, shared = Path(out).expanduser(), flatten(settings)
    if not (folder / "study.json").exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise ScholarError(f"{folder} is not empty and holds no study; choose another --out")
    axes = _axes(generators, grid, shared)
    seed_list = _seeds(seeds, shared)
    if (count := (len(seed_list) or 1) * math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise ScholarError(f"{count:,} runs exceed the limit of {MAX_RUNS:,} for a study")

    def make_arm(name: str | None, role: str, varied: Settings, overrides: Settings) -> Arm:
        setup = set_up(shared | varied | overrides, trust_code, strict=False)
        run = setup.config.run
        varied = {key: value for key, value in varied.items() if key not in overrides and _applies(key, setup.config)}
        method = "+".join(registry.section_of(part) for part in (run.generator, *run.addons) if part) or "none"
        details = [f"{key}={value}" for key, value in varied.items() if key not in ("generator", "addons")]
        key = content_key([{key: value for key, value in identity(setup).items() if key != "seed"}])
        setup.config.make_scholar()  # so that a refused combination stops the study before it starts
        return Arm(", ".join([name or method, *details]), role, varied, setup.config, key)

    methods = _distinct(
        make_arm(None, "method", dict(zip(axes, values, strict=True)), {}) for values in product(*axes.values())
    )
    for key in [*shared, *axes]:
        if not any(_applies(key, arm.config) for arm in methods):
            raise ScholarError(f"{key} would have no effect on any run of this study")
    arms = list(methods)
    failures: list[str] = []
    seed_list = seed_list or [methods[0].config.run.seed]

    def execute(wave: Sequence[Arm]) -> None:
        _write_record(folder, arms, seed_list, failures)
        pending = [job for arm in wave for seed in seed_list if not (job := _job(folder, arm, seed, quality)).done]
        say(f"{len(pending)} runs to do; {len(wave) * len(seed_list) - len(pending)} are finished already.")
        for job, error in run_locally(pending, jobs) if slurm is None else run_on_slurm(pending, folder, slurm):
            if error:
                failures.append(f"{job.name} failed: {error}")
            warn(failures[-1]) if error else say(f"{job.name} finished.")

    execute(methods)
    if baselines:  # second, because a buffer's size is its generator's
        for arm in methods:
            arms.append(make_arm("fine-tuning", "fine-tuning", arm.varied, {"generator": None, "addons": []}))
            arms.append(make_arm("joint training", "joint", arm.varied, {"generator": None, "addons": ["joint"]}))
        for arm in methods:
            finished = [path for seed in seed_list if (path := folder / arm.folder(seed) / "results.json").exists()]
            if finished and (size := read_json(finished[0])["generator_bytes"]):
                buffer = {"generator": None, "addons": ["rehearsal"], "rehearsal.budget_bytes": size}
                name = f"real buffer of {size / 1e6:.3g} MB (as {registry.section_of(str(arm.config.run.generator))})"
                arms.append(make_arm(name, "buffer", arm.varied, buffer))
        arms[:] = _distinct(arms)
        execute(arms[len(methods) :])
    _write_record(folder, arms, seed_list, failures)
    table, finding = write_study_report(folder)
    logging = methods[0].config.wandb
    with Tracker(
        logging.model_copy(update={"group": logging.group or folder.resolve().name}), folder, {}, "study"
    ) as tracker:
        tracker.log_table("comparison", table.header, table.rows)
    show_table(table.header, table.rows)
    say(finding)
    say(f"summary.csv and report.html are in {folder}")
    if failures:
        raise ScholarError(f"{len(failures)} runs failed; the same command tries them again")


def _axes(generators: Any, grid: Sequence[str], shared: Settings) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for axis in [
        *([f"generator={generators if isinstance(generators, str) else ','.join(generators)}"] if generators else []),
        *grid,
    ]:
        key, _, values = axis.partition("=")
        key = normal_key(key)
        if not values or key in (*axes, *shared, "seed", "out"):
            raise ScholarError(
                f"cannot vary '{axis}': write KEY=A,B for a setting that is not also fixed, and use --seeds for seeds"
            )
        axes[key] = [re.sub(r"(?<![0-9]e)\+", ",", value.strip()) for value in values.split(",")]
    return axes


def _seeds(seeds: Any, shared: Settings) -> list[int]:
    listed = list(dict.fromkeys(map(str, split_commas(seeds or []))))
    if not all(seed.isdecimal() for seed in listed) or (listed and "seed" in shared):
        raise ScholarError(f"--seeds {seeds}: give whole numbers, such as 0,1,2, and no --seed")
    return [int(seed) for seed in listed]


def _applies(key: str, config: Config) -> bool:
    section = key.rpartition(".")[0]
    if section == "generator" or (section == "replay" and not config.run.addons):
        return config.run.generator is not None
    return registry.section_of(section) in ("", "solver", "encoder", "replay", "wandb", *config.sections)


def _distinct(arms: Iterable[Arm]) -> list[Arm]:
    first: dict[str, Arm] = {}
    for arm in arms:
        first.setdefault(arm.key, arm)
    return list(first.values())


def _job(folder: Path, arm: Arm, seed: int, quality: str) -> Job:
    logging = arm.config.wandb.model_copy(update={"group": arm.config.wandb.group or folder.resolve().name})
    config = replace(arm.config, run=arm.config.run.model_copy(update={"seed": seed}), wandb=logging)
    out = folder.resolve() / arm.folder(seed)
    write_atomically(out.with_suffix(".yaml"), config.to_yaml())
    return Job(f"{arm.label}, seed {seed}", out, quality if config.run.generator else "none")


def _write_record(folder: Path, arms: Sequence[Arm], seeds: Sequence[int], failures: Sequence[str]) -> None:
    listed = [{"label": a.label, "role": a.role, "runs": [a.folder(seed).as_posix() for seed in seeds]} for a in arms]
    write_json(folder / "study.json", {"arms": listed, "failures": failures})
