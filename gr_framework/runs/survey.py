"""What a run says about its data before it trains."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from gr_framework.console import say, some, warn
from gr_framework.data.holdout import Source
from gr_framework.data.stream import Stream
from gr_framework.runs.setup import Setup

LISTED = 12  # classes in one line
IMBALANCE = 10  # the ratio of the largest class to the smallest that earns a warning


def describe_data(setup: Setup) -> None:
    stream, update = setup.stream, setup.update
    known = {str(label) for label in setup.parent.classes} - set(update.forgotten) if setup.parent else set()
    for source in stream.sources:
        _describe_source(source, known)
        known |= set(map(str, source.classes))
    used = {label for task in stream.tasks for label in task.classes}
    if unused := [label for source in stream.sources for label in source.classes if label not in used]:
        warn(f"--tasks leaves out the classes {some(unused)}")
    elif sum(len(task.test) for task in stream.tasks) < sum(len(source.test) for source in stream.sources):
        say("Rows of other tasks' classes are not scored in task-IL; `scholar evaluate` scores them.")
    if update.repeated:
        say(f"{update.repeated:,} rows were learned by an earlier run, and are neither learned again nor scored.")
    if setup.parent and not update.ledger.whole:
        say("An earlier run kept no record of its rows, so any that come again are learned and scored as new.")
    for (old, new), rows in update.relabelled.most_common(LISTED):
        if old in update.forgotten:
            say(f"{rows:,} rows that were learned as {old} are now {new}.")
        else:
            warn(f"{rows:,} rows that were learned as {old} are now {new}, but {old} keeps what it learned from them")
    if update.forgotten:
        say(f"Forgetting {some(update.forgotten, LISTED)} first, as most of the rows have another label now.")
    for warning in overlap_warnings(stream):
        warn(warning)


def hold_out_note(setup: Setup) -> str | None:
    rows = sum(len(source.test) for source in setup.stream.sources if source.scored_on == "held-out")
    if setup.learns_hold_out:
        return f"The saved scholar learned the {rows:,} held-out rows too; the scores are of one that never saw them."
    if setup.config.run.epsilon and not any(source.test for source in setup.stream.sources):
        return "A private run holds no rows out, as scored rows have no guarantee. For scores, add a test split."
    return f"The {rows:,} held-out rows were not learned." if rows and not setup.config.run.public_data else None


def overlap_warnings(stream: Stream) -> list[str]:
    """A test set that the user made is scored whole, so that its figures compare with others'."""
    learned = np.concatenate([source.train.keys for source in stream.sources])
    tests = [(source, source.test.keys) for source in stream.sources if source.test]
    return [
        f"{copies:,} of the {len(keys):,} {source.scored_on} rows of {source.name} are copies of training rows, "
        "so the accuracy may be too high"
        for source, keys in tests
        if (copies := np.isin(keys, learned).sum())
    ]


def _describe_source(source: Source, known: Collection[str]) -> None:
    counts = Counter(source.train.y.tolist())
    classes = f"{len(counts):,} class{'es' * (len(counts) != 1)}"
    scored = f"{len(source.test):,} {source.scored_on} rows"
    say(f"Found in {source.name}: {len(source.train):,} training rows of {classes}, and {scored}.")

    def list_classes(title: str, labels: Sequence[object]) -> None:
        if labels:
            say(f"{title}: {some([f'{label} ({counts[label]:,})' for label in labels], LISTED)}.")

    again = [label for label in source.classes if str(label) in known]
    list_classes("New classes" if known else "Classes", [label for label in source.classes if str(label) not in known])
    list_classes("Known classes, which these rows add to", again)
    if again and all(isinstance(label, int) for label in again):
        say("Classes are matched by their labels. If these numbers mean other classes here, give them class_names.")
    (largest, most), (smallest, fewest) = counts.most_common()[0], counts.most_common()[-1]
    if most >= IMBALANCE * fewest:
        warn(f"the classes are very unequal: {largest} has {most:,} training rows, and {smallest} has {fewest:,}")
