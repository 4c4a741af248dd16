"""A study's runs, each in a process of its own, here or on Slurm."""

import os
import queue
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from gr_framework.config.settings import Settings
from gr_framework.errors import ScholarError
from gr_framework.files import read_json
from gr_framework.runs.runner import train
from gr_framework.runs.setup import set_up

ENTRY_POINT = "gr_framework.cli.job"
SLURM_DEFAULTS = {"timeout_min": 720, "cpus_per_task": 4}
SWITCHES = {"true": True, "false": False}
QUALITY_LEVELS = ("none", "judge", "full")


@dataclass(frozen=True)
class Job:
    name: str
    out: Path  # its config is beside it, as .yaml, and so is its output, as .log
    quality: str
    in_memory: Settings | None = None  # the settings, if they hold objects that no config file can

    @property
    def done(self) -> bool:
        if self.quality == "none" or not (self.out / "results.json").exists():
            return (self.out / "results.json").exists()
        scores = self.out / "quality.json"
        return scores.exists() and not (self.quality == "full" and read_json(scores).get("lpips") == "skipped")

    def __call__(self, environment: dict[str, str] | None = None) -> str | None:
        """Run it, and return what went wrong, if anything."""
        log = self.out.with_suffix(".log")
        with log.open("wb") as file:
            # -P keeps the user's own generators.py from shadowing the package.
            command = [sys.executable, "-P", "-m", ENTRY_POINT, str(self.out), self.quality]
            code = subprocess.call(
                command, stdout=file, stderr=file, stdin=subprocess.DEVNULL, env=os.environ | (environment or {})
            )
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return None if code == 0 else f"{last_line.removeprefix('error: ')} (exit code {code}; see {log})"

    def checkpoint(self) -> Any:
        """submitit requeues a job that ran out of time only if it has this. The run then resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


Outcomes = Iterator[tuple[Job, str | None]]


def run_here(jobs: Sequence[Job]) -> Outcomes:
    """One after another in this process, which has their objects."""
    for job in jobs:
        assert job.in_memory is not None
        error = None
        with job.out.with_suffix(".log").open("w", encoding="utf-8") as log, redirect_stdout(log):
            try:
                train(job.out, trust_code=True, **job.in_memory)
                if job.quality != "none":
                    from gr_framework.runs.quality import score_replay

                    setup = set_up(job.in_memory, trust_code=True)
                    lpips, device = job.quality == "full", setup.config.run.device
                    score_replay(job.out, lpips=lpips, device=device, trust_code=True, setup=setup)
            except ScholarError as failure:
                error = str(failure)
        yield job, error


def run_locally(jobs: Sequence[Job], at_once: int | None, devices: Collection[str]) -> Outcomes:
    """Share out the cores and the GPUs, so that none is oversubscribed by default."""
    cores, count = torch.get_num_threads(), torch.cuda.device_count()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
    if any(device.startswith("cuda:") for device in devices):  # a numbered GPU must keep its number
        at_once, count = at_once or 1, 0
    workers = max(1, min(at_once or count or cores, len(jobs)))
    places: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for index in range(workers):
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, cores // workers)))
        places.put(threads | ({"CUDA_VISIBLE_DEVICES": gpus[index % count]} if count else {}))

    def run(job: Job) -> tuple[Job, str | None]:
        place = places.get()
        try:
            return job, job(place)
        finally:
            places.put(place)

    pool = ThreadPoolExecutor(workers)
    try:
        yield from (future.result() for future in as_completed([pool.submit(run, job) for job in jobs]))
    finally:
        pool.shutdown(cancel_futures=True)


def run_on_slurm(jobs: Sequence[Job], study: Path, parameters: Sequence[str] | Mapping[str, Any]) -> Outcomes:
    """One job array. `cluster=local` tries the same path without Slurm."""
    try:
        import submitit
    except ImportError:
        raise ScholarError("--slurm needs submitit; install gr-framework with its [slurm] extra") from None
    if isinstance(parameters, Mapping):
        values = dict(parameters)
    else:
        texts = (parameter.partition("=") for parameter in parameters)
        values = {key: int(text) if text.isdecimal() else SWITCHES.get(text.lower(), text) for key, _, text in texts}
    try:
        executor = submitit.AutoExecutor(study / "slurm", cluster=str(values.pop("cluster", "slurm")))
        given = {key: value for key, value in values.items() if value is not False}  # sbatch has no --flag=False
        executor.update_parameters(**SLURM_DEFAULTS | given)
        submitted = executor.submit_array(jobs) if jobs else []
    except (RuntimeError, NameError, AssertionError, ValueError, KeyError) as error:
        raise ScholarError(f"cannot submit to Slurm: {error}") from error
    for job, handle in zip(jobs, submitted, strict=True):
        try:
            yield job, handle.result()
        except RuntimeError as error:  # cancelled, out of time, or its node failed
            yield job, str(error).strip().partition("\n")[0]
