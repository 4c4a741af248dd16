"""A record of which rows were learned, from which no row can be recovered.

A row is recorded by its hash. A short row could be found by trying every value against that, so a
table of them is recorded only as one digest for each class.
"""

from collections.abc import Collection, Iterator
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field

from gr_framework.data.cache import content_key
from gr_framework.data.dataset import UNGUESSABLE_BITS, Split
from gr_framework.data.holdout import Subset, positions_by_value
from gr_framework.data.stream import Stream

NEVER = np.iinfo(np.int64).max


class Entry(BaseModel):
    """Rows of one class. With neither `keys` nor `digest`, they are too few to be recorded safely."""

    task: int  # that first learned them, from 1
    label: str
    rows: int
    keys: Annotated[str, Field(pattern="^([0-9a-f]{16})*$")] = ""
    digest: str = ""

    @property
    def row_keys(self) -> list[int]:
        return np.frombuffer(bytes.fromhex(self.keys), "<u8").tolist()


class Ledger(BaseModel):
    entries: list[Entry] = []
    ancestors: list[str] = []  # a key for each checkpoint that this scholar went on from
    whole: bool = True  # false if an ancestor left no record

    @property
    def exact(self) -> bool:
        """Whether every learned row would be recognised on its own."""
        return self.whole and all(entry.keys for entry in self.entries)

    def until(self, task: int) -> Self:
        return self.model_copy(update={"entries": [entry for entry in self.entries if entry.task <= task]})

    def without(self, labels: Collection[str]) -> Self:
        return self.model_copy(update={"entries": [entry for entry in self.entries if entry.label not in labels]})

    def extended(self, stream: Stream, first_task: int, with_hold_out: bool = False) -> Self:
        """With the rows that a run on `stream` learns."""
        entries = list(self.entries)
        for split in (source.train.split for source in stream.sources):
            learned_in = np.full(len(split), NEVER)
            for number, task in reversed(list(enumerate(stream.tasks, first_task))):
                if task.train.split is split:
                    learned_in[(task.train | task.test if with_hold_out and task.held_out else task.train).rows] = (
                        number
                    )
            learned = Subset.whole(split)[learned_in != NEVER]
            for label, members in learned.by_class().items():
                entries += _entries(str(label), learned[members], learned_in)
        return self.model_copy(update={"entries": entries})

    def learned_as(self, split: Split) -> np.ndarray:
        """The class that each row was learned as, or "" for a row that was not."""
        labels = {key: entry.label for entry in self.entries for key in entry.row_keys}
        found = np.array([labels.get(key, "") for key in split.keys.tolist()], object)
        digests = [entry for entry in self.entries if entry.digest]
        parts = [(part, positions_by_value(part.y.astype(str))) for part in _trainable_parts(split)] if digests else []
        for entry in digests:
            for part, classes in parts:
                members = part[classes.get(entry.label, slice(0))]
                first = members[found[members.rows] == ""][: entry.rows]  # a table may have grown at its end
                if _digest(first) == entry.digest:
                    found[first.rows] = entry.label
        return found


def _entries(label: str, rows: Subset, learned_in: np.ndarray) -> list[Entry]:
    tasks = positions_by_value(learned_in[rows.rows])
    if rows.split.guessable:
        digest = _digest(rows) if len(rows) * rows.split.bits >= UNGUESSABLE_BITS else ""
        return [Entry(task=min(tasks), label=label, rows=len(rows), digest=digest)]
    return [
        Entry(task=task, label=label, rows=len(own), keys=np.sort(rows[own].keys).astype("<u8").tobytes().hex())
        for task, own in tasks.items()
    ]


def _digest(rows: Subset) -> str:
    return content_key([np.sort(rows.keys)])


def _trainable_parts(split: Split) -> Iterator[Subset]:
    """Each part of `split` that a run may have learned: all of it, or what its hold-outs leave."""
    yield (whole := Subset.whole(split))
    for by_content in (True, False):
        yield (kept := whole.hold_out("test", by_content)[0])
        yield from (part.hold_out("validation", by_content)[0] for part in (whole, kept))
