"""Why a run fell short of joint training: its solver is trained again, on replay with one fault less each time."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from gr_framework.components.component import Component
from gr_framework.components.generator import Generator
from gr_framework.components.joined import members_of
from gr_framework.components.lesson import Lesson
from gr_framework.components.network import Network
from gr_framework.components.solver import ClosedFormSolver
from gr_framework.data.inputs import as_float
from gr_framework.data.stream import Stream
from gr_framework.evaluation.accuracy import accuracy, class_scores, confusion
from gr_framework.evaluation.samples import fixed_samples, sorted_by_solver
from gr_framework.options import Replay
from gr_framework.scholar.scholar import Scholar

POOL = 2000  # samples of a class, unless it had more real rows
MOST_VALUES = 50_000_000  # which makes the pools smaller

Pools = Mapping[int, Tensor]  # rows to replay, for each of a finished scholar's conditions


class Playback(Generator):
    """Stands in for a scholar's generator. It draws from fixed rows, so nothing decays."""

    def __init__(self, scholar: Scholar, pools: Pools) -> None:
        super().__init__(match_tones=False)
        assert scholar.generator is not None
        self.original_syllabus, self.heeds_conditions = scholar.syllabus, scholar.generator.conditional
        sizes = [len(rows) for rows in pools.values()]
        self.spans = dict(zip(pools, zip(accumulate(sizes, initial=0), sizes, strict=False), strict=True))
        everything = torch.cat(list(pools.values())).to(scholar.device)
        self.rows_at = lambda positions: as_float(everything[positions])  # so that copies of the scholar share them

    @property
    def conditional(self) -> bool:
        return self.heeds_conditions

    def fit(self, lesson: Lesson) -> None:
        originals = (self.original_syllabus.condition_of(c.label, c.task) for c in lesson.syllabus.conditions)
        self.span_of = torch.tensor([self.spans[number or 0] for number in originals], device=lesson.device)

    def sample(self, conditions: Tensor) -> Tensor:
        start, size = self.span_of[conditions].T
        return self.rows_at(start + torch.randint_like(size, 2**62) % size)


def can_split(scholar: Scholar, stream: Stream, module: Network | None) -> bool:
    """The solver must have replayed, and each of the scholar's conditions must come from one task of `stream`.

    If the solver is the user's own, `module` must be it as it was at the start: no checkpoint holds that.
    """
    if isinstance(scholar.solver, ClosedFormSolver) or (isinstance(scholar.solver, Network) and module is None):
        return False
    taught = [(task, str(label)) for task in range(len(stream)) for label in stream.labels(task)]
    known = [(condition.task, str(condition.label)) for condition in scholar.syllabus.conditions]
    return len(stream) > 1 and set(taught) == set(known)


def newest_samples(scholar: Scholar, final: Scholar) -> Pools:
    """Samples of the conditions that this earlier version of `final` has just learned."""
    assert scholar.generator is not None
    conditions = scholar.syllabus.conditions
    affordable = min(POOL, MOST_VALUES // (len(final.syllabus.conditions) * final.encoded_spec.size))
    newest = range(scholar.syllabus.old_conditions, len(conditions))
    pools = {n: fixed_samples(scholar, max(affordable, conditions[n].rows), [n])[0] for n in newest}
    if scholar.generator.conditional or not pools:
        return pools
    # Without conditions the solver says which samples are of the new classes, and may find none of one.
    found = sorted_by_solver(scholar, fixed_samples(scholar, max(map(len, pools.values()))))
    return {number: found[number] if len(found[number]) else pools[number] for number in newest}


def split_distance(
    scholar: Scholar, stream: Stream, real: Pools, when_new: Pools, module: Network | None
) -> dict[str, float]:
    """The accuracies of joint training and of `scholar`, and three parts that add up to their difference."""

    def retrained(generator: Generator | None, addons: list[Any], replay: Replay) -> float:
        assert scholar.spec is not None
        solver, encoder = module or _untrained(scholar.solver), [*map(_untrained, members_of(scholar.encoder))]
        settings: dict[str, Any] = {"scenario": scholar.scenario, "seed": scholar.seed, "device": str(scholar.device)}
        other = Scholar(generator, solver, addons, replay=replay, encoder=encoder, **settings)
        other.build(scholar.spec)
        other.encoder = scholar.encoder
        for data in map(stream.train, range(len(stream))):
            other.learn(data.x, data.y)
        return _final_accuracy(other, stream)

    addons = [_untrained(addon) for addon in scholar.addons]
    joint, reached = retrained(None, ["joint"], Replay()), _final_accuracy(scholar, stream)
    on_real = retrained(Playback(scholar, real), addons, scholar.replay)
    on_new = retrained(Playback(scholar, when_new), addons, scholar.replay)
    parts = {"lacked": on_real - on_new, "lost": on_new - reached, "solver": joint - on_real}
    return {"joint": joint, "accuracy": reached, **parts}


def _final_accuracy(scholar: Scholar, stream: Stream) -> float:
    counts = (confusion(scholar, stream.test(task), task + 1) for task in range(len(stream)))
    return accuracy(*map(class_scores, counts)) or 0


def _untrained(part: Component) -> Any:
    return type(part)(**dict(part.config))
