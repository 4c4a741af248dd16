"""What a run does with its generator after each task: it pictures the samples, and checks their health."""

import tempfile
from pathlib import Path

from torch import Tensor

from gr_framework.console import percent
from gr_framework.data.stream import Stream
from gr_framework.evaluation.health import SAMPLES, examine
from gr_framework.evaluation.samples import first_of_each, fixed_samples, real_samples
from gr_framework.files import write_atomically
from gr_framework.reports.grids import SHOWN, grid_png
from gr_framework.reports.tables import thinned
from gr_framework.runs.recorder import Recorder
from gr_framework.scholar.scholar import Scholar

MOST_CHECKED = 100  # conditions after one task
MOST_NAMED = 10


class ReplayChecks:
    """Holds a few training rows of each class for the length of a run. No component ever sees them."""

    def __init__(self, stream: Stream, first_task: int) -> None:
        self.stream, self.first_task, self.next_task = stream, first_task, first_task
        self.real: dict[int, Tensor] = {}

    def observe(self, scholar: Scholar, recorder: Recorder) -> None:
        """Take in the latest task's rows, and picture the samples."""
        if scholar.generator is None:
            return
        if not scholar.privacy:  # or the checks' verdicts on real rows would be saved
            unseen = range(self.next_task, recorder.task + 1)  # several, when a run resumes
            splits = ((task, self.stream.train(task - self.first_task)) for task in unseen)
            self.real = real_samples(scholar, splits, SAMPLES) | self.real
            self.next_task = unseen.stop
        if scholar.encoded_spec.pixels:
            self._picture(scholar, recorder)

    def faults(self, scholar: Scholar) -> list[str]:
        # What is drawn from the solver is not meant to resemble real rows.
        if not (scholar.generator and self.real) or scholar.generator.follows_solver:
            return []
        checked = thinned(sorted(self.real), MOST_CHECKED)
        samples = fixed_samples(scholar, SAMPLES, checked if scholar.generator.conditional else None)
        health = examine(samples, {number: self.real[number] for number in checked})
        named = (scholar.syllabus.conditions[number] for number in health.vanished[:MOST_NAMED])
        faults = [f"class {label} (of task {task + 1}) has vanished from replay" for task, label, _ in named]
        if more := health.vanished[MOST_NAMED:]:
            faults.append(f"{len(more)} more classes have vanished from replay")
        if health.collapsed:
            faults.append(f"replay has collapsed: it covers {percent(health.recall)} of a typical class's rows")
        return faults

    def _picture(self, scholar: Scholar, recorder: Recorder) -> None:
        """Samples can be near-copies of the data, so those of the user's own go nowhere unless asked for."""
        config, name = recorder.folder.setup.config, f"task-{recorder.task:03}.png"
        run = config.run
        to_keep = run.may_expose(run.show_real or None if run.show_samples is None else run.show_samples)
        to_send = run.may_expose(config.wandb.images)
        if not (to_keep or to_send):
            return
        samples = fixed_samples(scholar, SHOWN)
        with tempfile.TemporaryDirectory() as elsewhere:
            folder = recorder.folder.path / "samples" if to_keep else Path(elsewhere)
            write_atomically(folder / name, grid_png(samples.transpose(0, 1)))
            if run.may_expose(run.show_real) and not scholar.privacy:
                write_atomically(folder / "real.png", grid_png(first_of_each(self.real, samples).transpose(0, 1)))
            if to_send:
                recorder.tracker.log({"task": recorder.task}, images={"samples": folder / name})
