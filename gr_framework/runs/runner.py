"""One run: learn each task of a stream, and after each evaluate, check and save."""

import time
from collections import Counter
from pathlib import Path
from typing import Any

from torch import Tensor

from gr_framework.console import is_first_process, percent, say, some, warn
from gr_framework.contracts.addon import known_failures
from gr_framework.data.stream import Stream
from gr_framework.devices import choose_device, process_group, wait_for_all_ranks
from gr_framework.files import read_json, write_atomically, write_json
from gr_framework.learning.scholar import Scholar
from gr_framework.quality.health import SAMPLES, vanished_conditions
from gr_framework.quality.samples import first_of_each, fixed_samples, real_samples
from gr_framework.reports.grids import SHOWN, grid_png
from gr_framework.reports.run import write_run_report
from gr_framework.reports.summary import show_results
from gr_framework.runs.evaluation import accuracy, class_scores, confusion, estimate_old_accuracy, summarise
from gr_framework.runs.folder import RunFolder, default_folder
from gr_framework.runs.recorder import Recorder
from gr_framework.runs.settings import flatten
from gr_framework.runs.setup import encode_stream, set_up, starting_scholar
from gr_framework.runs.tracking import Tracker


def train(out: str | Path | None = None, *, trust_code: bool = False, **settings: Any) -> dict[str, Any]:
    """`scholar train` in Python: `train(generator="gan", gan={"steps": 500})`. Returns results.json."""
    clock = time.monotonic()
    setup = set_up(flatten(settings), trust_code)
    config, stream = setup.config, setup.stream
    folder = RunFolder(Path(out).expanduser() if out else default_folder(setup), setup)
    folder.inspect()
    if len(folder.history) == len(stream) and (folder.path / "results.json").exists():
        say(f"{folder.path} has finished already.")
        results = read_json(folder.path / "results.json")
        show_results(results)
        return results

    with process_group(choose_device(config.run.device)):
        scholar = _ready_scholar(folder)
        stream = encode_stream(stream, scholar, config.run.cache)
        wait_for_all_ranks()
        with folder.claimed(), Tracker(config.wandb, folder.path, config.to_dict()) as tracker:
            for task in range(len(folder.history), len(stream)):
                recorder = Recorder(folder, tracker, scholar.syllabus.tasks + 1)
                data = stream.train(task)
                scholar.learn(data.x, data.y, recorder)
                del data
                if is_first_process():
                    _review(scholar, stream, recorder, clock)
                    clock = time.monotonic()
            if not is_first_process():
                return {}
            results = _results(scholar, folder)
            tracker.log({key: value for key, value in results.items() if isinstance(value, int | float)})
            write_run_report(folder.path, results)
            write_json(folder.path / "results.json", results)
    show_results(results)
    say(f"Results, checkpoints and report.html are in {folder.path}")
    return results


def _ready_scholar(folder: RunFolder) -> Scholar:
    """The scholar to go on from, checked against the whole stream."""
    setup, run, stream = folder.setup, folder.setup.config.run, folder.setup.stream
    if folder.history:
        say(f"Resuming {folder.path} after task {folder.history[-1]['task']}.")
        scholar = Scholar.load(folder.path, folder.history[-1]["task"], device=run.device, trust_code=True)
    else:
        scholar = starting_scholar(setup.config)
        scholar.prepare(stream.train(0).x)
    syllabus = scholar.syllabus
    for task in range(len(folder.history), len(stream)):
        syllabus = syllabus.with_task(stream.labels(task), [1] * len(stream.groups[task]))
    scholar.check(syllabus)
    if setup.chosen_because:
        say(f"Preset: {run.preset} ({setup.chosen_because}).")
    parts = ", ".join(f"{kind} {name}" for kind, name in run.components if name != "none")
    tasks = f"{len(stream)} task{'s' * (len(stream) > 1)}"
    say(f"Learning {run.data} in {tasks}, {run.scenario}-IL, on {scholar.device}: {parts}.")
    if unused := sorted(set(stream.training.y.tolist()).difference(*stream.groups)):
        warn(f"--tasks leaves out the classes {some(unused)}")
    for warning in known_failures(scholar):
        warn(warning)
    return scholar


def _review(scholar: Scholar, stream: Stream, recorder: Recorder, started: float) -> None:
    """Evaluate, check and save the task that has just been learned."""
    folder, task = recorder.folder, recorder.task
    first = task - len(folder.history)
    counts = []
    real: dict[int, Tensor] = {}
    for index in range(len(folder.history) + 1):
        test = stream.test(index)
        counts.append(confusion(scholar, test, first + index))
        real |= real_samples(scholar, test, first + index - 1, SAMPLES)
    scores = [class_scores(each) for each in counts]
    warnings = [
        f"task {task}: the loss term {name} was zero throughout" for name, on in recorder.alive.items() if not on
    ]
    if scholar.generator:
        samples = fixed_samples(scholar, SAMPLES)
        for number in vanished_conditions(samples, real):
            condition = scholar.syllabus.conditions[number]
            warnings.append(
                f"task {task}: class {condition.label} (of task {condition.task + 1}) has vanished from replay"
            )
        if scholar.encoded_spec.pixels:
            run, shared = folder.setup.config.run, folder.setup.config.wandb.images
            picture = folder.path / "samples" / f"task-{task:03}.png"
            write_atomically(picture, grid_png(samples[:, :SHOWN].transpose(0, 1)))
            if run.public_data if shared is None else shared:
                recorder.tracker.log({"task": task}, images={"samples": picture})
            if (run.public_data if run.show_real is None else run.show_real) and real:
                write_atomically(
                    picture.with_name("real.png"), grid_png(first_of_each(real, samples[:, :SHOWN]).transpose(0, 1))
                )
    addons = {name: value for addon in scholar.addons for name, value in addon.summary().items()}
    for entry in folder.history:
        entry.pop("confusion", None)  # only the latest is kept: it grows with the square of the classes
    folder.history.append(
        {
            "task": task,
            "classes": list(stream.groups[len(folder.history)]),
            "scores": scores,
            "confusion": [[*pair, count] for pair, count in sum(counts, Counter()).items()],
            "mix": recorder.mix,
            "addons": addons,
            "warnings": warnings,
            "seconds": time.monotonic() - started,
        }
    )
    folder.write_history()  # before the checkpoint, which is what marks the task as finished
    scholar.save(folder.path)
    recorder.snapshots.discard()
    recorder.log(
        {"accuracy": accuracy(*scores), "stored_real_samples": scholar.stored_real_samples, **addons}
        | {f"accuracy/task_{first + index}": accuracy(each) for index, each in enumerate(scores)}
        | {f"mix/{source}": rows for source, rows in recorder.mix.items()}
    )
    say(f"Task {task} ({some(folder.history[-1]['classes'])}): accuracy so far {percent(accuracy(*scores))}")
    for warning in warnings:
        warn(warning)


def _results(scholar: Scholar, folder: RunFolder) -> dict[str, Any]:
    history, run = folder.history, folder.setup.config.run
    results = summarise(history, few_shot=run.shots is not None) | {
        "classes": scholar.classes,
        "first_task": history[0]["task"],
        "task_classes": [entry["classes"] for entry in history],
        "scored_on": "validation" if run.validation else "test",
        "stored_real_samples": scholar.stored_real_samples,
        "generator_bytes": scholar.generator.stored_bytes if scholar.generator else 0,
        "addon_bytes": sum(addon.stored_bytes for addon in scholar.addons),
        "seconds": sum(entry["seconds"] for entry in history),
        "preset": run.preset,
        "addons": history[-1]["addons"],
        "warnings": [warning for entry in history for warning in entry["warnings"]],
    }
    if run.parent:
        inherited = sum(condition.task + 1 < history[0]["task"] for condition in scholar.syllabus.conditions)
        results["estimated_old_accuracy"] = estimate_old_accuracy(scholar, inherited)
    return results
