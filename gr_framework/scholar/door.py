"""Where a private scholar's real rows stop: only their noisy release goes on."""

from typing import Any

import numpy as np

from gr_framework.components.noise import noise_multiplier
from gr_framework.components.privacy import check_private
from gr_framework.components.release import Release, release
from gr_framework.data.inputs import Encoded, row_keys
from gr_framework.data.objects import labelled
from gr_framework.data.public import privately, public_shape, single_copies
from gr_framework.devices import world_size
from gr_framework.errors import ScholarError
from gr_framework.scholar.base import ScholarBase
from gr_framework.training.monitor import Monitor
from gr_framework.training.rows import Rows

RELEASE = "release"  # the phase under which a monitor keeps it


def distinct_rows(x: Any, y: Any) -> tuple[Any, np.ndarray]:
    """Inputs and labels as they were given, without copies."""
    with privately():
        x, y = labelled(x, y)
    content = x.values if isinstance(x, Encoded) else x
    kept = single_copies(row_keys(content), y, public_shape(content))
    if emptied := set(y.tolist()) - set(y[kept].tolist()):
        raise ScholarError(f"class {min(emptied)} holds only copies of other classes' rows; remove it")
    return (x, y) if kept.all() else (x[np.flatnonzero(kept)], y[kept])


def released(rows: Rows, scholar: ScholarBase, monitor: Monitor) -> Release:
    """Drawn once for a task: two draws of noise for the same rows could be averaged."""
    assert scholar.privacy and scholar.generator
    check_private(scholar.classifier, scholar.encoder)
    if world_size() > 1:
        raise ScholarError("each process would draw its own noise for the same rows; train a private run in one")
    if earlier := monitor.recall(RELEASE):
        if len(earlier["counts"]) != len(rows.groups()):
            raise ScholarError("the classes have changed since this task was interrupted; choose another --out")
        return Release(**earlier)
    multiplier = noise_multiplier(scholar.privacy.epsilon, scholar.privacy.delta)
    fresh = release(rows, scholar.classifier.spec, multiplier, scholar.generator.likely_centre())
    monitor.on_state(RELEASE, fresh._asdict(), finished=True)
    return fresh
