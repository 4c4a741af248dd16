"""What a run does after each task: evaluate, check the replay, save and log."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from gr_framework.console import percent, say, some, warn
from gr_framework.data.stream import Stream
from gr_framework.evaluation.accuracy import accuracy
from gr_framework.evaluation.health import SAMPLES, vanished_conditions
from gr_framework.evaluation.samples import first_of_each, fixed_samples, real_samples
from gr_framework.files import write_atomically
from gr_framework.reports.grids import SHOWN, grid_png
from gr_framework.runs.evaluator import add_entry, score_tasks
from gr_framework.runs.recorder import Recorder
from gr_framework.scholar import checkpoint
from gr_framework.scholar.scholar import Scholar


def finish_task(scholar: Scholar, scored: Scholar, stream: Stream, recorder: Recorder, started: float) -> None:
    """Save `scholar`. `scored` is the same one, or its twin that has not learned the hold-out."""
    folder, task, setup = recorder.folder, recorder.task, recorder.folder.setup
    indices = {number: number - setup.first_task for number in range(setup.first_task, task + 1)}
    details = score_tasks(scored, ((number, stream.test(index)) for number, index in indices.items()))
    faults = [f"the loss term {name} was zero throughout" for name, alive in recorder.alive.items() if not alive]
    if scholar.generator:
        real: dict[int, Tensor] = {}
        for number, index in indices.items():
            real |= real_samples(scholar, stream.test(index), number - 1, SAMPLES)
        faults += _inspect_replay(scholar, real, recorder)
    details |= {"mix": recorder.mix, "warnings": [f"task {task}: {fault}" for fault in faults]}
    classes = stream.tasks[indices[task]].classes
    add_entry(folder.history, scholar, task, classes, started, details)
    folder.write_history()  # before the checkpoint, which is what marks the task as finished
    last = setup.first_task + len(stream) - 1
    checkpoint.save(scholar, folder.path, of=last, share_with=setup.parent.folder if setup.parent else None)
    recorder.snapshots.discard()

    overall = accuracy(*details["scores"])
    recorder.log(
        {"accuracy": overall, "stored_real_samples": scholar.stored_real_samples, **folder.history[-1]["addons"]}
        | {f"accuracy/task_{number}": accuracy(each) for number, each in zip(indices, details["scores"], strict=True)}
        | {f"mix/{source}": rows for source, rows in recorder.mix.items()}
    )
    scope = f"{scholar.scenario}-IL, over all {stream.scored_on} rows so far"
    say(f"Task {task} ({some(classes)}): accuracy {percent(overall)} ({scope})")
    for warning in details["warnings"]:
        warn(warning)


def _inspect_replay(scholar: Scholar, real: Mapping[int, Tensor], recorder: Recorder) -> list[str]:
    """Name the classes that the samples lack."""
    samples = fixed_samples(scholar, SAMPLES)
    if scholar.encoded_spec.pixels:
        _save_pictures(samples[:, :SHOWN], real, recorder)
    vanished = (scholar.syllabus.conditions[number] for number in vanished_conditions(samples, real))
    return [f"class {label} (of task {task + 1}) has vanished from replay" for task, label, _ in vanished]


def _save_pictures(samples: Tensor, real: Mapping[int, Tensor], recorder: Recorder) -> None:
    """Samples of a small class are near-copies, so those of the user's own data go nowhere unless asked for."""
    config, pictures = recorder.folder.setup.config, recorder.folder.path / "samples"
    run, grid = config.run, grid_png(samples.transpose(0, 1))
    if run.may_expose(run.show_real or None if run.show_samples is None else run.show_samples):
        write_atomically(pictures / f"task-{recorder.task:03}.png", grid)
    if run.may_expose(run.show_real):
        write_atomically(pictures / "real.png", grid_png(first_of_each(real, samples).transpose(0, 1)))
    if run.may_expose(config.wandb.images):
        with tempfile.TemporaryDirectory() as folder:
            (picture := Path(folder, "samples.png")).write_bytes(grid)
            recorder.tracker.log({"task": recorder.task}, images={"samples": picture})
