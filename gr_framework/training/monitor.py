from collections.abc import Mapping

from torch import Tensor


class Monitor:
    """Watches a scholar learn, and never changes what it learns. This one does nothing."""

    def on_mix(self, rows: Mapping[str, int], replay_weight: float) -> None:
        """What each of the solver's batches holds on this task."""

    def on_losses(self, phase: str, step: int, steps: int, losses: Mapping[str, float]) -> None:
        """Each term's mean since the last call."""

    def on_state(self, phase: str, state: Mapping[str, Tensor], finished: bool) -> None:
        """All that the phase needs to resume. The tensors are live: copy them to keep them."""

    def recall(self, phase: str) -> Mapping[str, Tensor]:
        """A state of this phase from an interrupted attempt at this task, or nothing."""
        return {}
