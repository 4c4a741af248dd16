"""One run: learn each task of a stream, and after each evaluate, check and save."""

import time
from pathlib import Path
from statistics import fmean
from typing import Any

from gr_framework import registry
from gr_framework.components.compatibility import known_failures
from gr_framework.config.settings import flatten
from gr_framework.console import is_first_process, say, some, warn
from gr_framework.devices import choose_device, process_group, wait_for_all_ranks
from gr_framework.errors import ScholarError
from gr_framework.evaluation.accuracy import estimate_old_accuracy, summarise
from gr_framework.files import write_json
from gr_framework.reports.records import read_results
from gr_framework.reports.run import write_run_report
from gr_framework.reports.summary import show_results
from gr_framework.runs.after_task import review
from gr_framework.runs.folder import RunFolder, default_folder
from gr_framework.runs.recorder import Progress, Recorder
from gr_framework.runs.setup import encode_stream, set_up, starting_scholar
from gr_framework.runs.tracking import Tracker
from gr_framework.scholar.checkpoint import read_manifest
from gr_framework.scholar.scholar import Scholar


def train(out: str | Path | None = None, *, trust_code: bool = False, **settings: Any) -> dict[str, Any]:
    """`scholar train` in Python: `train(generator="gan", gan={"steps": 500})`. Returns results.json."""
    clock = time.monotonic()
    setup = set_up(flatten(settings), trust_code)
    config, stream = setup.config, setup.stream
    folder = RunFolder(Path(out).expanduser() if out else default_folder(setup), setup)
    folder.inspect()
    if len(folder.history) == len(stream) and (folder.path / "results.json").exists():
        say(f"{folder.path} has finished already.")
        results = read_results(folder.path)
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
                    review(scholar, stream, recorder, clock)
                    clock = time.monotonic()
            if not is_first_process():
                return {}
            results = _results(scholar, folder)
            tracker.log_results(results, folder.history[-1]["confusion"])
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
        last = folder.history[-1]["task"]
        # The user has named this run's plug-ins, and so trusts those and no others.
        plug_ins = {part.name for part in read_manifest(folder.path, last).parts if ":" in part.name}
        named = {registry.name_of(kind, registry.find(kind, name)) for kind, name in run.components}
        scholar = Scholar.load(folder.path, last, device=run.device, trust_code=plug_ins <= named)
    else:
        scholar = starting_scholar(setup.config)
        first = stream.train(0)
        scholar.prepare(first.x, first.y, Progress("encoder's "))
    syllabus = scholar.syllabus
    for task in range(len(folder.history), len(stream)):
        syllabus = syllabus.with_task(stream.labels(task), [1] * len(stream.groups[task]))
    scholar.check(syllabus)
    if run.parent and run.scenario == "domain" and (added := syllabus.outputs[len(scholar.classes) :]):
        raise ScholarError(f"domain-IL keeps its classes, {some(scholar.classes)}; the new data add {some(added)}")
    if setup.chosen_because:
        say(f"Preset: {run.preset} ({setup.chosen_because}).")
    parts = ", ".join(f"{kind} {name}" for kind, name in run.components if name != "none")
    tasks = f"{len(stream)} task{'s' * (len(stream) > 1)}"
    say(f"Learning {run.data} in {tasks}, {run.scenario}-IL, on {scholar.device}: {parts}.")
    if unused := sorted(set(stream.training.y.tolist()).difference(*stream.groups)):
        warn(f"--tasks leaves out the classes {some(unused)}")
    for warning in known_failures(scholar.classifier):
        warn(warning)
    return scholar


def _results(scholar: Scholar, folder: RunFolder) -> dict[str, Any]:
    history, run = folder.history, folder.setup.config.run
    results = summarise(history, few_shot=run.shots is not None) | {
        "classes": scholar.classes,
        "first_task": history[0]["task"],
        "task_classes": [entry["classes"] for entry in history],
        "scored_on": folder.setup.scored_on,
        "scenario": run.scenario,
        "data": run.data,
        "components": {kind: [name for k, name in run.components if k == kind] for kind, _ in run.components},
        "stored_real_samples": scholar.stored_real_samples,
        "generator_bytes": scholar.generator.stored_bytes if scholar.generator else 0,
        "addon_bytes": sum(addon.stored_bytes for addon in scholar.addons),
        "seconds": sum(entry["seconds"] for entry in history),
        "preset": run.preset,
        "addons": history[-1]["addons"],
        "warnings": [warning for entry in history for warning in entry["warnings"]],
    }
    scored = [value for value in results["accuracy_matrix"][-1] if value is not None]
    results["task_mean_accuracy"] = fmean(scored) if scored else None
    if run.parent:
        inherited = sum(condition.task + 1 < history[0]["task"] for condition in scholar.syllabus.conditions)
        results["estimated_old_accuracy"] = estimate_old_accuracy(scholar, inherited)
    return results
