"""One case's time, beside the time of its matrix products at this machine's peak and beside a peer's."""

import contextlib
import subprocess
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from gr_framework.cli import main
from gr_framework.devices import full_width_products

HEADER = ("Seconds", "Matrix work (s)", "Peak memory (GB)", "Avalanche (s)", "Speed-up")

# Does a case's untimed set-up, and returns what to time: a call, or the arguments of a `scholar` command.
Prepare = Callable[[], Callable[[], object] | list[str]]


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Prepare
    peer: Callable[[], Callable[[], object]] | None = None


class FlopCounter(TorchDispatchMode):
    """torch's own counter also tracks modules, which `torch.autograd.grad` does not allow."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


@full_width_products()
def peak_flops() -> float:
    matrix = torch.randn(1024, 1024)
    return 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=30))


def measure(case: Case, peak: float, repeats: int) -> list[str]:
    """The cells under `HEADER`. Counting the matrix work comes first, and is also the warm-up."""
    work = case.prepare()
    with FlopCounter() as counter, contextlib.suppress(SystemExit):
        main(work) if isinstance(work, list) else work()
    ours, theirs = [], []
    for _ in range(repeats):  # in turns, so that a slow spell of the machine falls on both
        ours.append(_timed(case.prepare()))
        if case.peer:
            theirs.append(_timed(case.peer())[0])
    seconds, memory = min(ours)
    cells = [f"{seconds:.3f}", f"{counter.total / peak:.3f}", f"{memory / 1e9:.2f}" if memory else ""]
    if not theirs:
        return [*cells, "", ""]
    return [*cells, f"{min(theirs):.3f}", f"{min(theirs) / seconds:.1f}"]


def _timed(work: Callable[[], object] | list[str]) -> tuple[float, int]:
    """Seconds, and for a command its peak memory in bytes."""
    start = timeit.default_timer()
    if not isinstance(work, list):
        work()
        return timeit.default_timer() - start, 0
    # A child's peak starts from its parent's, so a small process stands between them.
    report = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    report += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-S", "-c", report, sys.executable, "-P", "-m", "gr_framework", *work]
    used = int(subprocess.check_output(command))
    return timeit.default_timer() - start, used * (1 if sys.platform == "darwin" else 1024)
