import sys
from collections.abc import Mapping

from torch import Tensor
from tqdm import tqdm

from gr_framework.console import is_first_process


class Monitor:
    """Watches a scholar learn, and never changes what it learns. This one does nothing."""

    def on_mix(self, rows: Mapping[str, int], replay_weight: float) -> None:
        """What each of the solver's batches holds on this task."""

    def on_step(self, phase: str, step: int, steps: int) -> None:
        """After every update. The scholar can predict here."""

    def on_losses(self, phase: str, step: int, steps: int, losses: Mapping[str, float]) -> None:
        """Each term's mean since the last call."""

    def on_state(self, phase: str, state: Mapping[str, Tensor], finished: bool) -> None:
        """All that the phase needs to resume. The tensors are live: copy them to keep them."""

    def recall(self, phase: str) -> Mapping[str, Tensor]:
        """A state of this phase from an interrupted attempt at this task, or nothing."""
        return {}


class Progress(Monitor):
    """A bar for each phase that takes over a second, in a terminal or a notebook."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.bar: tqdm | None = None

    def on_losses(self, phase: str, step: int, steps: int, losses: Mapping[str, float]) -> None:
        if not (is_first_process() and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
            return
        if self.bar is None:
            self.bar = tqdm(desc=self.prefix + phase, total=steps, initial=step, leave=False, delay=1)
        self.bar.set_postfix(losses, refresh=False)
        self.bar.update(step - self.bar.n)
        if step == steps:
            self.bar.close()
            self.bar = None
