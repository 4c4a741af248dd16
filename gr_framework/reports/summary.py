"""A run's results in words."""

from collections.abc import Mapping
from typing import Any

from gr_framework.console import percent, say, show_table, some
from gr_framework.reports.tables import thinned

TASK_HEADER = ("Task", "Classes", "When learned", "At the end", "Outcome")
MOST_LINES = 25


def outcome(learned: float | None, final: float | None, is_last: bool) -> str:
    if learned is None or final is None:
        return "no test rows"
    if max(learned, final) < 0.25:
        return "barely learned"
    if is_last:
        return "just learned"
    return "kept" if final >= learned - 0.05 else "partly forgotten" if final >= learned * 0.6 else "forgotten"


def task_rows(results: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    matrix = results["accuracy_matrix"]
    return [
        (
            results["first_task"] + index,
            some(classes),
            percent(matrix[index][index]),
            percent(matrix[-1][index]),
            outcome(matrix[index][index], matrix[-1][index], index == len(matrix) - 1),
        )
        for index, classes in enumerate(results["task_classes"])
    ]


def finding(results: Mapping[str, Any]) -> str:
    tasks = len(results["accuracy_matrix"])
    has_old_rows = results.get("old_accuracy") is not None
    scope = "" if results["first_task"] == 1 else "the new " if has_old_rows else "the new classes' "
    text = f"Final accuracy {percent(results['final_accuracy'])} on {scope}{results['scored_on']} data"
    text += f" after {tasks} task{'s' * (tasks > 1)} ({results['scenario']}-IL, mean over rows"
    text += f"; {percent(results['task_mean_accuracy'])} over tasks)" if tasks > 1 else ")"
    if results["forgetting"] is not None:
        text += f", with {100 * results['forgetting']:.1f} points forgotten on average"
    text += f"; {results['stored_real_samples']:,} real samples kept."
    if "base_accuracy" in results:
        text += f" Base classes {percent(results['base_accuracy'])}, novel {percent(results['novel_accuracy'])},"
        text += f" harmonic mean {percent(results['harmonic_mean_accuracy'])}."
    if (transfer := results.get("forward_transfer")) is not None:
        text += f" Forward transfer {100 * transfer:+.1f} points."
    if (gap := results.get("stability_gap")) is not None:
        text += f" Stability gap {100 * gap:.1f} points."
    if (estimate := results.get("estimated_old_accuracy")) is not None:
        text += f" Old classes: {percent(estimate)}, an optimistic estimate from generated samples;"
        text += " `scholar evaluate` measures them on real data."
    return text


def show_results(results: Mapping[str, Any]) -> None:
    rows = task_rows(results)
    if len(rows) > MOST_LINES:
        say(f"{MOST_LINES} of the {len(rows)} tasks; report.html has them all.")
    show_table(TASK_HEADER, thinned(rows, MOST_LINES))
    say(finding(results))
    if "privacy" in results:
        say(results["privacy"])
    for name, value in results["addons"].items():
        say(f"{name}: {value:.3g}")
