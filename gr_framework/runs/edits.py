"""`scholar forget`, `rename` and `merge`. Each writes a new folder, with one checkpoint and the record of its rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gr_framework.console import say, some, warn
from gr_framework.data.ledger import Ledger
from gr_framework.errors import ScholarError
from gr_framework.files import write_json
from gr_framework.runs.finished import LEDGER, open_run, saved_ledger
from gr_framework.scholar import checkpoint, edits
from gr_framework.scholar.scholar import Scholar


def forget(run: Path, classes: Sequence[str], out: Path, **opening: Any) -> None:
    _require_new(out, run)
    scholar = open_run(run, **opening)
    known = set(map(str, scholar.classes))  # a name may have a comma in it
    names = edits.known_names(
        scholar, [name for text in classes for name in ([text] if text in known else text.split(","))]
    )
    ledger = saved_ledger(run, scholar.syllabus.tasks).without(names)
    _save(scholar, ledger, out, run, "forget", scholar.forget(names))
    say(f"{run} still holds {some(names)}. Delete it, the runs that it came from, and their cached features.")


def rename(run: Path, old: str, new: str, out: Path, **opening: Any) -> None:
    _require_new(out, run)
    scholar = open_run(run, **opening)
    (old,) = edits.known_names(scholar, [old])
    classes, exact = len(scholar.classes), scholar.rename(old, new)
    (new,) = edits.known_names(scholar, [new])
    if len(scholar.classes) < classes:
        say(f"There was a class {new} already, so {old} is pooled with it.")
    _save(scholar, _relabelled(saved_ledger(run, scholar.syllabus.tasks), {old: new}), out, run, "rename", exact)


def merge(run: Path, other: Path, out: Path, new_rows: bool = False, **opening: Any) -> None:
    _require_new(out, run, other)
    first, second = open_run(run, **opening), open_run(other, **opening)
    spelling = {name: str(label) for name, label in edits.spelled_like(second, first).items()}
    ours = saved_ledger(run, first.syllabus.tasks)
    theirs = _relabelled(saved_ledger(other, second.syllabus.tasks), spelling, tasks_before=first.syllabus.tasks)
    shared = [name for name in map(str, first.classes) if name in spelling.values() and first.scenario != "task"]
    skipped = _repeated(ours, theirs, shared)
    if edits.fitted_to_data(first.encoder):  # its first task must stay the first, for `forget` to refuse
        skipped[0].clear()
    with first.editing():
        exact = edits.merge(first, second, skipped, new_rows)
    ours, theirs = ours.without(skipped[0]), theirs.without(skipped[1])

    if once := [*skipped[0], *skipped[1]]:
        say(f"One run has learned all the other's rows of {some(once)}, so those count once.")
    if pooled := [name for name in shared if name not in once]:
        say(f"Pooled, because both runs have them: {some(pooled)}.")
    if twice := _keys(ours) & _keys(theirs):
        warn(f"both runs learned {len(twice):,} of the rows, which now count twice; to avoid that, use --from")
    elif pooled and not (new_rows or (ours.exact and theirs.exact)):
        warn("these runs do not record each row, so any rows that both learned now count twice")
    ledger = Ledger(entries=ours.entries + theirs.entries, whole=ours.whole and theirs.whole)
    _save(first, ledger, out, run, "merge", exact)


def _repeated(ours: Ledger, theirs: Ledger, shared: Sequence[str]) -> tuple[list[str], list[str]]:
    """For each run, the classes of which the other has learned every row."""
    skipped: tuple[list[str], list[str]] = [], []
    a, b = _by_class(ours), _by_class(theirs)
    for name in shared if ours.whole and theirs.whole else ():
        if b.get(name) and b[name] <= a.get(name, set()):
            skipped[1].append(name)
        elif a.get(name) and a[name] <= b.get(name, set()):
            skipped[0].append(name)
    return skipped


def _by_class(ledger: Ledger) -> dict[str, set[object]]:
    """What stands for each class's rows: their hashes, a digest, or for unrecorded rows something unlike all else."""
    marks: dict[str, set[object]] = defaultdict(set)
    for entry in ledger.entries:
        marks[entry.label].update(entry.row_keys or [entry.digest or object()])
    return marks


def _keys(ledger: Ledger) -> set[int]:
    return {key for entry in ledger.entries for key in entry.row_keys}


def _relabelled(ledger: Ledger, names: Mapping[str, str], tasks_before: int = 0) -> Ledger:
    entries = [
        entry.model_copy(update={"label": names.get(entry.label, entry.label), "task": tasks_before + entry.task})
        for entry in ledger.entries
    ]
    return ledger.model_copy(update={"entries": entries})


def _require_new(out: Path, *runs: Path) -> None:
    if out.is_file() or any(out.glob("*")):
        raise ScholarError(f"{out} is not empty; choose another --out")
    if any(out.resolve().is_relative_to(run.resolve()) for run in runs):
        raise ScholarError(f"--out {out} is inside a run, which an edit never modifies; choose another")


def _save(scholar: Scholar, ledger: Ledger, out: Path, source: Path, edit: str, exact: bool) -> None:
    """The checkpoint comes after the record of its rows, so that it never stands without it."""
    if ledger.entries:
        write_json(out / LEDGER, ledger.model_dump(exclude_defaults=True, exclude={"ancestors"}))
    checkpoint.save(scholar, out, share_with=source)
    results = {"edit": edit, "exact": exact, "scenario": scholar.scenario, "classes": scholar.classes}
    results |= scholar.privacy.results if scholar.privacy else {}
    write_json(out / "results.json", results | {"stored_real_samples": scholar.stored_real_samples})
    say(f"Saved in {out}, with {len(scholar.classes)} classes: {some(scholar.classes, 12)}.")
