"""A run's results in words."""

from collections.abc import Mapping
from typing import Any

from gr_framework.console import percent, say, show_table, some

TASK_HEADER = ("Task", "Classes", "When learned", "At the end", "Outcome")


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
    scope = "the new classes' " if results["first_task"] > 1 else ""
    text = f"Final accuracy {percent(results['final_accuracy'])} on {scope}{results['scored_on']} data"
    text += f" after {tasks} task{'s' * (tasks > 1)}"
    if results["forgetting"] is not None:
        text += f", with {100 * results['forgetting']:.1f} points forgotten on average"
    text += f"; {results['stored_real_samples']:,} real samples kept."
    if "base_accuracy" in results:
        text += f" Base classes {percent(results['base_accuracy'])}, novel {percent(results['novel_accuracy'])},"
        text += f" harmonic mean {percent(results['harmonic_mean_accuracy'])}."
    if (estimate := results.get("estimated_old_accuracy")) is not None:
        text += f" Old classes: {percent(estimate)}, an optimistic estimate from generated samples;"
        text += " `scholar evaluate` measures them on real data."
    return text


def show_results(results: Mapping[str, Any]) -> None:
    show_table(TASK_HEADER, task_rows(results))
    say(finding(results))
    for name, value in results["addons"].items():
        say(f"{name}: {value:.3g}")
