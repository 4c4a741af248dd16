import pytest

from gr_framework.evaluation.accuracy import most_confused, summarise


def test_the_commonest_mistakes_come_first():
    counts = {("a", "a"): 6, ("a", "b"): 3, ("a", "c"): 1, ("b", "a"): 3, ("b", "b"): 1}
    assert most_confused(counts, 2) == [("b", "a", 3, 0.75), ("a", "b", 3, 0.3)]


def test_the_mean_over_tasks_ignores_their_sizes():
    summary = summarise([{"scores": [{"a": [90, 90]}]}, {"scores": [{"a": [90, 90]}, {"b": [0, 10]}]}])
    assert (summary["final_accuracy"], summary["task_mean_accuracy"]) == pytest.approx((0.9, 0.5))
