"""The runs of a study, in waves, since later ones depend on earlier results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gr_framework.config.schema import Wandb
from gr_framework.config.settings import flatten
from gr_framework.console import say, warn
from gr_framework.files import write_atomically, write_json
from gr_framework.reports.comparison import by_problem, ranked, read_study
from gr_framework.studies.grid import Configuration
from gr_framework.studies.jobs import Job, Outcomes, run_here, run_locally, run_on_slurm
from gr_framework.studies.seeds import Seeds


@dataclass
class Schedule:
    """The runs of a study so far, which study.json lists."""

    folder: Path
    seeds: Sequence[Seeds]
    at_once: int | None
    slurm: Sequence[str] | Mapping[str, Any] | None
    configurations: list[Configuration] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def execute(self, wave: Sequence[Configuration], quality: str) -> None:
        self.configurations += wave
        self._write_record()
        jobs = [self._job(configuration, seeds, quality) for configuration in wave for seeds in self.seeds]
        pending = [job for job in jobs if not job.done]
        say(f"{len(pending)} runs to do; {len(jobs) - len(pending)} are finished already.")
        for job, error in self._run(pending):
            if error:
                self.failures.append(f"{job.name} failed: {error}")
                warn(self.failures[-1])
            else:
                say(f"{job.name} finished.")
        self._write_record()

    def most_accurate(self, methods: Sequence[Configuration], per_generator: bool) -> list[Configuration]:
        by_label = {method.label: method for method in methods}
        best: dict[object, Configuration] = {}
        for group in by_problem(read_study(self.folder)):
            for repeats in ranked(group):
                method = by_label[repeats.label]
                if not repeats.failed:  # a mean over fewer seeds may be a lucky one
                    best.setdefault((repeats.problem, per_generator and method.config.run.generator), method)
        return [method for method in methods if method.key in {each.key for each in best.values()}]

    def generator_bytes(self) -> dict[str, int]:
        sizes = {c.label: c.runs[0].results["generator_bytes"] for c in read_study(self.folder) if c.runs}
        return {c.key: sizes[c.label] for c in self.configurations if c.label in sizes}

    def logging(self, configuration: Configuration) -> Wandb:
        wandb = configuration.config.wandb
        return wandb.model_copy(update={"group": wandb.group or self.folder.resolve().name})

    def _run(self, jobs: Sequence[Job]) -> Outcomes:
        yield from run_here([job for job in jobs if job.in_memory])
        portable = [job for job in jobs if not job.in_memory]
        if self.slurm is None:
            yield from run_locally(portable, self.at_once, {each.config.run.device for each in self.configurations})
        else:
            yield from run_on_slurm(portable, self.folder, self.slurm)

    def _job(self, configuration: Configuration, seeds: Seeds, quality: str) -> Job:
        config, name = configuration.config, f"{configuration.label}, {seeds.name.replace('-', ' ')}"
        chosen = {key: value for key, value in seeds._asdict().items() if value is not None}
        run = config.run.model_copy(update=chosen)
        title = f"{config.wandb.name}: {name}" if config.wandb.name else name
        config = replace(config, run=run, wandb=self.logging(configuration).model_copy(update={"name": title}))
        out = self.folder.resolve() / configuration.folder / seeds.name
        write_atomically(out.with_suffix(".yaml"), config.to_yaml())
        in_memory = configuration.settings | chosen | flatten({"wandb": dict(config.wandb)})
        return Job(
            name,
            out,
            quality if configuration.role == "method" else "none",
            None if configuration.portable else in_memory,
        )

    def _write_record(self) -> None:
        # Test results first, ahead of those that chose them.
        in_order = sorted(self.configurations, key=lambda each: each.config.run.validation)
        listed = [
            {"label": c.label, "role": c.role, "runs": [(c.folder / seeds.name).as_posix() for seeds in self.seeds]}
            for c in in_order
        ]
        write_json(self.folder / "study.json", {"arms": listed, "failures": self.failures})
