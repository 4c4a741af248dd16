"""What a run does after each task: evaluate, check the replay, save and log."""

import time
from collections import Counter
from collections.abc import Mapping

from torch import Tensor

from gr_framework.console import percent, say, some, warn
from gr_framework.data.stream import Stream
from gr_framework.evaluation.accuracy import accuracy, class_scores, confusion
from gr_framework.evaluation.health import SAMPLES, vanished_conditions
from gr_framework.evaluation.samples import first_of_each, fixed_samples, real_samples
from gr_framework.files import write_atomically
from gr_framework.reports.grids import SHOWN, grid_png
from gr_framework.runs.recorder import Recorder
from gr_framework.scholar import checkpoint
from gr_framework.scholar.scholar import Scholar


def review(scholar: Scholar, stream: Stream, recorder: Recorder, started: float) -> None:
    folder, task = recorder.folder, recorder.task
    position = len(folder.history)  # in this run's stream; with --from, tasks came before it
    counts = []
    real: dict[int, Tensor] = {}
    for index, number in enumerate(range(task - position, task + 1)):
        test = stream.test(index)
        counts.append(confusion(scholar, test, number))
        real |= real_samples(scholar, test, number - 1, SAMPLES)
    scores = [class_scores(each) for each in counts]
    faults = [f"the loss term {name} was zero throughout" for name, alive in recorder.alive.items() if not alive]
    faults += _inspect_replay(scholar, real, recorder) if scholar.generator else []
    addons = {name: value for addon in scholar.addons for name, value in addon.summary().items()}
    warnings = [f"task {task}: {fault}" for fault in faults]

    for earlier in folder.history:
        earlier.pop("confusion", None)  # only the latest is kept: it grows with the square of the classes
    folder.history.append(
        {
            "task": task,
            "classes": list(stream.groups[position]),
            "scores": scores,
            "confusion": [[*pair, count] for pair, count in sum(counts, Counter()).items()],
            "mix": recorder.mix,
            "addons": addons,
            "warnings": warnings,
            "seconds": time.monotonic() - started,
        }
    )
    folder.write_history()  # before the checkpoint, which is what marks the task as finished
    checkpoint.save(scholar, folder.path)
    recorder.snapshots.discard()

    recorder.log(
        {"accuracy": accuracy(*scores), "stored_real_samples": scholar.stored_real_samples, **addons}
        | {f"accuracy/task_{number}": accuracy(each) for number, each in enumerate(scores, task - position)}
        | {f"mix/{source}": rows for source, rows in recorder.mix.items()}
    )
    say(f"Task {task} ({some(stream.groups[position])}): accuracy so far {percent(accuracy(*scores))}")
    for warning in warnings:
        warn(warning)


def _inspect_replay(scholar: Scholar, real: Mapping[int, Tensor], recorder: Recorder) -> list[str]:
    """Save pictures of the samples, and name the classes that they lack."""
    samples, config = fixed_samples(scholar, SAMPLES), recorder.folder.setup.config
    # Samples can be near-copies of the data, so they are as private as real rows.
    if scholar.encoded_spec.pixels and any(map(config.run.may_expose, (config.wandb.images, config.run.show_real))):
        picture, shown = recorder.folder.path / "samples" / f"task-{recorder.task:03}.png", samples[:, :SHOWN]
        write_atomically(picture, grid_png(shown.transpose(0, 1)))
        if config.run.may_expose(config.wandb.images):
            recorder.tracker.log({"task": recorder.task}, images={"samples": picture})
        if config.run.may_expose(config.run.show_real):
            write_atomically(picture.with_name("real.png"), grid_png(first_of_each(real, shown).transpose(0, 1)))
    vanished = (scholar.syllabus.conditions[number] for number in vanished_conditions(samples, real))
    return [f"class {label} (of task {task + 1}) has vanished from replay" for task, label, _ in vanished]
