"""What a run does after each task: evaluate, check the replay, save and log."""

import math

from gr_framework.console import percent, say, some, warn
from gr_framework.evaluation.accuracy import accuracy, gain_over_chance
from gr_framework.runs.evaluator import add_entry, score_tasks
from gr_framework.runs.recorder import Recorder
from gr_framework.runs.replay_checks import ReplayChecks
from gr_framework.scholar import checkpoint
from gr_framework.scholar.scholar import Scholar

LONG_STREAM = 100  # tasks; scoring all after each costs the cube of their number
SCORINGS = 20  # of a long stream


def finish_task(scholar: Scholar, scored: Scholar, checks: ReplayChecks, recorder: Recorder, started: float) -> None:
    """Save `scholar`. `scored` is the same one, or its twin that has not learned the hold-out."""
    folder, task, setup, stream = recorder.folder, recorder.task, recorder.folder.setup, recorder.stream
    indices = {number: number - setup.first_task for number in range(setup.first_task, task + 1)}
    whole = _scores_all(len(indices), len(stream), setup.config.run.score_every)
    numbers = list(indices) if whole else [task]
    details = score_tasks(scored, ((number, stream.test(indices[number])) for number in numbers))
    scores = dict(zip(numbers, details["scores"], strict=True))
    if not whole:
        details |= {"scores": [scores.get(number, {}) for number in indices], "partial": True}
    faults = [f"the loss term {name} was zero throughout" for name, alive in recorder.alive.items() if not alive]
    checks.observe(scholar, recorder)
    faults += checks.faults(scholar) if whole else []
    if setup.config.run.eval_every:
        details["within"] = recorder.within_task()
    if scholar.scenario == "domain" and indices[task] + 1 < len(stream):
        details["next_task_gain"] = gain_over_chance(scored, stream.test(indices[task] + 1))
    details |= {"mix": recorder.mix, "warnings": [f"task {task}: {fault}" for fault in faults]}
    classes = stream.tasks[indices[task]].classes
    add_entry(folder.history, scholar, task, classes, started, details)
    folder.write_history()  # before the checkpoint, which is what marks the task as finished
    last = setup.first_task + len(stream) - 1
    checkpoint.save(scholar, folder.path, of=last, share_with=setup.parent.folder if setup.parent else None)
    recorder.snapshots.discard()

    overall = accuracy(*details["scores"])
    recorder.log(
        ({"accuracy": overall} if whole else {})
        | {"stored_real_samples": scholar.stored_real_samples, **folder.history[-1]["addons"]}
        | {f"accuracy/task_{number}": accuracy(each) for number, each in scores.items()}
        | {f"mix/{source}": rows for source, rows in recorder.mix.items()}
    )
    rows = f"all {stream.scored_on} rows so far" if whole else f"its own {stream.scored_on} rows"
    say(f"Task {task} ({some(classes)}): accuracy {percent(overall)} ({scholar.scenario}-IL, over {rows})")
    for warning in details["warnings"]:
        warn(warning)


def _scores_all(done: int, tasks: int, interval: int | None) -> bool:
    """Whether the earlier tasks are scored too, when `done` of the stream's `tasks` are learned."""
    interval = interval or (math.ceil(tasks / SCORINGS) if tasks > LONG_STREAM else 1)
    return done in (1, tasks) or done % interval == 0
