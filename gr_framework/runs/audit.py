"""Which scholar a run's membership audit attacks, and with which rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from gr_framework.components.noise import greatest_auc
from gr_framework.data.dataset import Split
from gr_framework.data.holdout import Subset
from gr_framework.data.ledger import Ledger
from gr_framework.data.sources import read_dataset
from gr_framework.data.stream import Stream
from gr_framework.errors import ScholarError
from gr_framework.evaluation.membership import ROWS, audit
from gr_framework.evaluation.samples import real_samples
from gr_framework.reports.records import Json
from gr_framework.runs.finished import saved_ledger, saved_options
from gr_framework.runs.setup import encode_stream
from gr_framework.scholar.assembly import blank
from gr_framework.scholar.scholar import Scholar
from gr_framework.training.monitor import Monitor


def audit_run(
    run: Path, results: Json, scholar: Scholar, stream: Stream, encoded: Stream, unseen: str | None
) -> dict[str, Any]:
    """`encoded` is `stream` after the scholar's encoder. `unseen` names other data, in place of the test rows."""
    first_task, tasks = results["first_task"], range(len(stream))
    ledger = saved_ledger(run, scholar.syllabus.tasks)
    on_twin = bool(results.get("hold_out_learned")) and not unseen
    if on_twin:
        scholar, first_task = _twin(scholar, map(encoded.train, tasks)), 1
    if on_twin or not ledger.entries:
        ledger = Ledger().extended(stream, first_task)
    others = _tested_on(stream, unseen, run, scholar) if unseen else stream
    tested = _without_learned(others, encode_stream(others, scholar, False) if unseen else encoded, ledger)

    def rows(part: Callable[[int], Split]) -> dict[int, Tensor]:
        return real_samples(scholar, enumerate(map(part, tasks), first_task), ROWS)

    found = audit(scholar, rows(encoded.train), rows(tested.test))
    if unseen and not found["classes"]:
        raise ScholarError(f"{unseen} has no new rows of this run's classes; give other data as --unseen")
    if privacy := scholar.privacy:
        found["allowed"] = greatest_auc(privacy.epsilon, privacy.delta)
    taught = {str(label) for index in tasks for label in stream.labels(index)}
    left_out = len(taught - {str(row["class"]) for row in found["classes"]})
    return found | {"unseen": "given" if unseen else results["scored_on"], "on_twin": on_twin, "left_out": left_out}


def _twin(scholar: Scholar, tasks: Iterable[Split]) -> Scholar:
    """A closed form of the same parts and encoder that has learned only these rows."""
    generator = blank(scholar.generator) if scholar.generator else None
    twin = Scholar(
        generator, blank(scholar.solver), scenario=scholar.scenario, seed=scholar.seed, device=str(scholar.device)
    )
    twin.spec, twin.encoder = scholar.spec, scholar.encoder
    twin.build_learners(scholar.encoded_spec)
    for task in tasks:
        twin.learn(task.x, task.y, Monitor())
    return twin


def _tested_on(stream: Stream, name: str, run: Path, scholar: Scholar) -> Stream:
    """The stream's tasks, with other rows. Unless pixels are moved, each goes to the first task that has its class."""
    options = saved_options(run)
    dataset = read_dataset(name, options.classes if options else None).spelled_like(scholar.classes)
    left, tasks = Subset.whole(dataset.test or dataset.train), []
    for task in stream.tasks:
        own = np.isin(left.y.astype(str), list(map(str, task.classes)))
        tasks.append(replace(task, train=left[own], test=left[own]))
        left = left if stream.options.moves_pixels else left[~own]
    return replace(stream, tasks=tasks)


def _without_learned(stream: Stream, encoded: Stream, ledger: Ledger) -> Stream:
    """`encoded`, less the test rows that are copies of learned ones."""
    splits = {id(task.test.split): task.test.split for task in stream.tasks}
    fresh = {key: ledger.learned_as(split) == "" for key, split in splits.items()}
    pairs = zip(stream.tasks, encoded.tasks, strict=True)
    return replace(encoded, tasks=[replace(b, test=b.test[fresh[id(a.test.split)][a.test.rows]]) for a, b in pairs])
