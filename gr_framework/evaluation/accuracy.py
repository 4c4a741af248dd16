"""Accuracy on real data, and the standard summaries of a run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import torch

from gr_framework.data.dataset import Split
from gr_framework.randomness import seeded
from gr_framework.scholar.scholar import Scholar
from gr_framework.training.feeds import spread

Entry = Mapping[str, Any]  # one task's record in a run's history


def confusion(scholar: Scholar, split: Split, task: int | None) -> Counter[tuple[str, str]]:
    """How often each true label got each prediction."""
    predictions = scholar.predict(split.x, task) if split else []
    return Counter(zip(map(str, split.y.tolist()), map(str, predictions), strict=True))


def class_scores(counts: Mapping[tuple[str, str], int]) -> dict[str, list[int]]:
    """[correct, total] for each true label."""
    scores: dict[str, list[int]] = {}
    for (true, predicted), count in counts.items():
        score = scores.setdefault(true, [0, 0])
        score[0] += count * (true == predicted)
        score[1] += count
    return scores


class Confused(NamedTuple):
    true: str
    predicted: str
    rows: int
    share: float  # of the true class's rows


def most_confused(counts: Mapping[tuple[str, str], int], most: int = 10) -> list[Confused]:
    """The commonest mistakes in a `confusion`, from the top."""
    scores = class_scores(counts)
    mistakes = [
        Confused(true, predicted, count, count / scores[true][1])
        for (true, predicted), count in counts.items()
        if count and true != predicted
    ]
    return sorted(mistakes, key=lambda pair: (-pair.rows, -pair.share, pair.true, pair.predicted))[:most]


def accuracy(*tasks: Mapping[str, Sequence[int]]) -> float | None:
    """Over all the samples in these `class_scores`; None if there are none."""
    total = sum(score[1] for scores in tasks for score in scores.values())
    return sum(score[0] for scores in tasks for score in scores.values()) / total if total else None


def summarise(history: Sequence[Entry], few_shot: bool = False) -> dict[str, Any]:
    matrix = [[accuracy(scores) for scores in entry["scores"]] for entry in history]
    final = history[-1]["scores"]
    # For each earlier task with test rows: its accuracy from when it was learned to the end.
    courses: list[Any] = [[row[task] for row in matrix[task:]] for task in range(len(matrix) - 1)]
    courses = [[value for value in course if value is not None] for course in courses if course[0] is not None]
    so_far = list(map(_accuracy_so_far, history))
    incremental = [value for value in so_far if value is not None]
    by_task = [value for value in matrix[-1] if value is not None]
    summary = {
        "final_accuracy": accuracy(*final),
        "task_mean_accuracy": fmean(by_task) if by_task else None,
        "average_incremental_accuracy": fmean(incremental) if incremental else None,
        "forgetting": fmean(max(course[:-1]) - course[-1] for course in courses) if courses else None,
        "backward_transfer": fmean(course[-1] - course[0] for course in courses) if courses else None,
        "accuracy_matrix": matrix,
        "incremental_accuracy": so_far,
    }
    if transfers := [entry["next_task_gain"] for entry in history if entry.get("next_task_gain") is not None]:
        summary["forward_transfer"] = fmean(transfers)
    if dips := [dip for pair in pairwise(history) if (dip := _dip(*pair)) is not None]:
        summary["stability_gap"] = fmean(dips)
    if few_shot:
        base, novel = accuracy(final[0]), accuracy(*final[1:])
        harmonic = None if base is None or novel is None else 2 * base * novel / (base + novel or 1)
        summary |= {"base_accuracy": base, "novel_accuracy": novel, "harmonic_mean_accuracy": harmonic}
    return summary


def gain_over_chance(scholar: Scholar, unlearned: Split) -> float | None:
    """Forward transfer to a task that is still to come. Only in domain-IL does the solver have its classes already."""
    score = accuracy(class_scores(confusion(scholar, unlearned, None)))
    return None if score is None else score - 1 / len(scholar.classes)


def _accuracy_so_far(entry: Entry) -> float | None:
    return None if entry.get("partial") else accuracy(*entry["scores"])


def _dip(before: Entry, entry: Entry) -> float | None:
    """How far the earlier tasks' accuracy fell, at its lowest, while this entry's task was learned."""
    start = _accuracy_so_far(before)
    course = [point["old"] for point in entry.get("within", [])]
    return None if start is None or not course else start - min(start, *course)


def estimate_old_accuracy(scholar: Scholar, conditions: int) -> float | None:
    """Accuracy on generated samples of the first `conditions`: an estimate, and an optimistic one."""
    if not (scholar.generator and scholar.generator.conditional):
        return None
    with seeded(scholar.seed, "estimate"):
        wanted = spread(torch.ones(conditions), min(100 * conditions, max(2000, conditions))).to(scholar.device)
        scores = scholar.classifier.scores(scholar.generator.draw(wanted), scholar.syllabus.task_of[wanted])
    return float((scores.argmax(1) == scholar.syllabus.output_of[wanted]).float().mean())
