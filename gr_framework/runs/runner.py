"""One run: learn each task of a stream, and after each evaluate, check and save."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gr_framework import registry
from gr_framework.components.compatibility import known_failures
from gr_framework.config.settings import flatten
from gr_framework.console import is_first_process, percent, say, some, warn
from gr_framework.devices import choose_device, process_group, wait_for_all_ranks
from gr_framework.errors import ScholarError
from gr_framework.evaluation.accuracy import accuracy, estimate_old_accuracy
from gr_framework.files import write_json
from gr_framework.reports.run import write_run_report
from gr_framework.reports.summary import show_results
from gr_framework.runs import format1, private
from gr_framework.runs.after_task import finish_task
from gr_framework.runs.evaluator import results_of, twin_of
from gr_framework.runs.finished import saved_results
from gr_framework.runs.folder import RunFolder, default_folder
from gr_framework.runs.recorder import Recorder
from gr_framework.runs.replay_checks import ReplayChecks
from gr_framework.runs.setup import Setup, encode_stream, set_up
from gr_framework.runs.survey import describe_data, hold_out_note, overlap_warnings
from gr_framework.runs.tracking import Tracker
from gr_framework.scholar.checkpoint import read_manifest
from gr_framework.scholar.scholar import Scholar
from gr_framework.training.monitor import Progress


def train(out: str | Path | None = None, *, trust_code: bool = False, **settings: Any) -> dict[str, Any]:
    """`scholar train` in Python: `train(generator="gan", gan={"steps": 500})`. Returns results.json."""
    started, path = time.monotonic(), Path(out).expanduser() if out else None
    setup = set_up(flatten(settings), trust_code, out=path)
    folder = RunFolder(path or default_folder(setup), setup)
    folder.inspect()
    if setup.config.run.epsilon and (folder.path / "history.json").exists():
        warn(f"{folder.path} keeps what it has learned, and can't tell if the data have changed; if so, delete it")
    if format1.is_run(folder.path):
        say(f"{folder.path} is of an older format, so options that you left out keep their values in its config.yaml.")
    if len(folder.history) == len(setup.stream) and (folder.path / "results.json").exists():
        folder.verify_checkpoints()
        results = saved_results(folder.path) | {"scored_on": setup.stream.scored_on}
        say(f"{folder.path} has finished already.")
        _show(results, setup)
        return results
    with process_group(choose_device(setup.config.run.device)):
        results = _learn(folder, started)
    if is_first_process():
        _show(results, setup)
        say(f"Results, checkpoints and report.html are in {folder.path}")
    return results


def _learn(folder: RunFolder, clock: float) -> dict[str, Any]:
    setup, config = folder.setup, folder.setup.config
    # The scholar that never saw the hold-out is not saved, so it is taught again from the start.
    start = 0 if setup.learns_hold_out else len(folder.history)
    scholar = _resumed(folder) if start else _starting(setup)
    _check(scholar, setup, start)
    _announce(scholar, folder)
    stream = encode_stream(setup.stream, scholar, config.run.cache)
    scored = twin_of(scholar) if setup.learns_hold_out else scholar
    checks = ReplayChecks(stream, setup.first_task)
    wait_for_all_ranks()
    with folder.claimed(), Tracker(config.wandb, folder.path, config.to_dict()) as tracker:
        for index in range(start, len(stream)):
            recorder = Recorder(folder, tracker, scholar, stream)
            data = stream.train(index, with_hold_out=setup.learns_hold_out)
            scholar.learn(data.x, data.y, recorder, new_rows=True)
            if scored is not scholar:
                data = stream.train(index)
                scored.learn(data.x, data.y)
            del data
            if is_first_process() and index == len(folder.history):
                finish_task(scholar, scored, checks, recorder, clock)
                clock = time.monotonic()
        if not is_first_process():
            return {}
        results = _results(scholar, folder)
        tracker.log_results(results, folder.history[-1]["confusion"])
        write_run_report(folder.path, results)
        write_json(folder.path / "results.json", results)
    return results


def _starting(setup: Setup) -> Scholar:
    """A new scholar, or the parent's with this run's training settings."""
    scholar = Scholar(**setup.config.scholar_arguments())
    if setup.parent:
        fresh, scholar = scholar, setup.parent.load(setup.config)
        scholar.adopt(fresh)
        if setup.update.forgotten:
            _forget(scholar, setup.update.forgotten)
    first = setup.stream.tasks[0].train.take()
    scholar.prepare(first.x, first.y, Progress("encoder's "))
    return scholar


def _forget(scholar: Scholar, relabelled: Sequence[str]) -> None:
    try:
        scholar.drop(relabelled)
    except ScholarError as error:
        cause = f"most rows of {some(relabelled)} have another label now, but {error}"
        raise ScholarError(f"{cause}; keep the old labels, or train again without --from") from error


def _resumed(folder: RunFolder) -> Scholar:
    config, last = folder.setup.config, folder.history[-1]["task"]
    # The user has named this run's plug-ins, and so trusts those and no others.
    plug_ins = {part.name for part in read_manifest(folder.path, last).parts if ":" in part.name}
    named = {registry.name_of(kind, config.class_of(kind, name)) for kind, name in config.run.components}
    trusted = plug_ins <= named
    return Scholar.load(folder.path, last, solver=config.module, device=config.run.device, trust_code=trusted)


def _check(scholar: Scholar, setup: Setup, start: int) -> None:
    """Refuse now what would fail in a later task."""
    options, syllabus = setup.stream.options, scholar.syllabus
    if options.moves_pixels and not (scholar.encoded_spec.pixels and scholar.encoder.invertible):
        raise ScholarError(f"a {options.stream} stream moves pixels, so it needs images and --encoder none")
    for labels in map(setup.stream.labels, range(start, len(setup.stream))):
        before, syllabus = syllabus.outputs, syllabus.with_task(labels, [1] * len(labels))
        if before and scholar.scenario == "domain" and (added := syllabus.outputs[len(before) :]):
            raise ScholarError(f"domain-IL keeps its classes, {some(before)}; the new data add {some(added)}")
    scholar.check(syllabus)
    if scholar.privacy:
        for source in setup.stream.sources:
            scholar.prepare(source.train.split.x, None)
        if setup.parent and not setup.config.run.new_rows:
            private.check_rows_are_new(setup.parent.classes, setup.stream, setup.config.run)


def _announce(scholar: Scholar, folder: RunFolder) -> None:
    setup, run = folder.setup, folder.setup.config.run
    describe_data(setup)
    if setup.chosen_because:
        say(f"Preset: {run.preset} ({setup.chosen_because}).")
    parts = ", ".join(f"{kind} {name}" for kind, name in run.components if name != "none")
    tasks = f"{len(setup.stream)} task{'s' * (len(setup.stream) > 1)}"
    say(f"Learning {tasks}, {run.scenario}-IL, on {scholar.device}: {parts}.")
    if folder.history:
        say(f"Resuming {folder.path} after task {folder.history[-1]['task']}.")
    if scholar.classifier.takes_release and not scholar.privacy:
        warn("without --epsilon, this run adds no noise and has no privacy guarantee")
    for warning in known_failures(scholar.classifier):
        warn(warning)


def _results(scholar: Scholar, folder: RunFolder) -> dict[str, Any]:
    setup, run = folder.setup, folder.setup.config.run
    results = results_of(scholar, folder.history, setup.stream.scored_on, few_shot=run.shots is not None)
    results |= {"data": run.data if isinstance(run.data, str) else list(run.data), "preset": run.preset}
    results |= {
        "hold_out_learned": setup.learns_hold_out,
        "warnings": ([] if run.epsilon else overlap_warnings(setup.stream)) + results["warnings"],
    }
    if setup.parent:
        old = set(map(str, setup.parent.classes)) if run.scenario != "task" else set()
        final = folder.history[-1]["scores"]
        results["old_accuracy"] = accuracy(*({name: task[name] for name in old & task.keys()} for task in final))
        inherited = sum(condition.task < setup.parent.tasks for condition in scholar.syllabus.conditions)
        results["estimated_old_accuracy"] = estimate_old_accuracy(scholar, inherited) if inherited else None
    return results


def _show(results: dict[str, Any], setup: Setup) -> None:
    show_results(results)
    if (measured := results.get("old_accuracy")) is not None:
        scope = f"{results['scenario']}-IL, over their {results['scored_on']} rows in the new data"
        say(f"Classes that were known before: {percent(measured)} ({scope}).")
    if note := hold_out_note(setup):
        say(note)
