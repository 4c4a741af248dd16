"""Train every component on a CUDA device and on the CPU, compare what they learned, and time both."""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from gr_framework import Scholar, ScholarError, registry
from gr_framework.console import percent, say, show_table

HEADER = ("Component", "Accuracy", "on the CPU", "Seconds", "on the CPU", "Verdict")
MOST_LOST = 0.1  # of the CPU's accuracy: the devices draw different random numbers
MOST_MOVED = 0.02  # of a probability, when the scholar is saved and loaded on the CPU
SPECIAL: dict[str, dict[str, Any]] = {
    "inversion": {"solver": "quick-resnet"},
    "timm-net": {"timm-net.pretrained": False, "solver.steps": 60, "solver.batch_size": 32},
    "trained": {"trained.channels": (32,), "trained.steps": 100},
}
LEFT_OUT = ("network", "none", "timm")  # they need a module, are in every case, or need a download


def cases() -> Iterator[tuple[str, dict[str, Any]]]:
    for name in registry.installed("generator"):
        yield name, {"generator": name}
    for kind in "solver", "encoder":
        for name in registry.installed(kind):
            yield name, {"generator": "mixture", kind: name}
    for name in registry.installed("addon"):
        scenario = registry.find("addon", name).scenarios[0]
        yield name, {"generator": "mixture" if name == "separate" else "none", "addons": name, "scenario": scenario}


def trial(settings: dict[str, Any], device: str) -> tuple[float, float, float]:
    """Accuracy after two tasks, the seconds that they took, and how far loading on the CPU moves a probability."""
    digits = load_digits()
    x, y = digits.images / 16, digits.target
    is_test, started = np.arange(len(y)) % 5 == 0, time.monotonic()
    scholar = Scholar.from_preset("digits", device=device, **settings)
    for in_task in y < 5, y >= 5:
        scholar.learn(x[in_task & ~is_test], y[in_task & ~is_test])
    rows = is_test & (y < 5) if scholar.scenario == "task" else is_test
    accuracy = scholar.score(x[rows], y[rows], task=1)  # which also waits for the device
    seconds = time.monotonic() - started
    with tempfile.TemporaryDirectory() as folder:
        scholar.save(folder)
        loaded = Scholar.load(folder, device="cpu")
    return accuracy, seconds, float((loaded.predict_proba(x[rows], 1) - scholar.predict_proba(x[rows], 1)).abs().max())


def compare(settings: dict[str, Any], device: str) -> list[str]:
    """The cells after the name."""
    try:
        accuracy, seconds, moved = trial(settings, device)
    except (ScholarError, RuntimeError) as error:
        return ["", "", "", "", str(error).partition("\n")[0]]
    expected, cpu_seconds, _ = trial(settings, "cpu")
    verdict = "less accurate" if accuracy < expected - MOST_LOST else "loads wrongly" if moved > MOST_MOVED else "ok"
    return [percent(accuracy), percent(expected), f"{seconds:.1f}", f"{cpu_seconds:.1f}", verdict]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", type=re.compile, default="", metavar="PATTERN", help="the components that match")
    arguments = parser.parse_args()
    try:
        Scholar(None, "mlp", device=arguments.device)
    except ScholarError as error:
        parser.error(str(error))
    chosen = [(name, settings) for name, settings in cases() if name not in LEFT_OUT and arguments.only.search(name)]
    rows = [[name, *compare(settings | SPECIAL.get(name, {}), arguments.device)] for name, settings in chosen]
    show_table(HEADER, rows)
    faults = sum(row[-1] != "ok" for row in rows)
    say(f"{len(rows) - faults} of {len(rows)} components work on {arguments.device}.")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
