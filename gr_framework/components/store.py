import torch
from torch import Tensor, nn

from gr_framework.data.syllabus import Renumbering
from gr_framework.training.rows import Rows

EXTRA = "extra_"


class ExemplarStore(nn.Module):
    """Real rows with their extras: the only way for an old task's data to reach training.

    A component that has a store as an attribute saves it, and counts its rows in `stored_real_samples`.
    """

    x: Tensor
    conditions: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.keep(Rows(torch.empty(0), torch.empty(0, dtype=torch.long)))

    @property
    def rows(self) -> Rows:
        extras = {name.removeprefix(EXTRA): values for name, values in self.named_buffers() if name.startswith(EXTRA)}
        return Rows(self.x, self.conditions, extras)

    def keep(self, rows: Rows) -> None:
        """Hold these rows, and no others."""
        self._buffers.clear()
        extras = {EXTRA + name: values for name, values in rows.extras.items()}
        for name, values in {"x": rows.x, "conditions": rows.conditions, **extras}.items():
            self.register_buffer(name, values)

    def add(self, rows: Rows) -> None:
        self.keep(Rows.join([self.rows, rows]) if self.rows else rows)

    def trim(self, quotas: list[int]) -> None:
        """Keep the first `quotas[condition]` rows of each condition."""
        if rows := self.rows:
            self.keep(rows[torch.cat([each[: quotas[int(rows.conditions[each[0]])]] for each in rows.groups()])])

    def renumber(self, change: Renumbering) -> None:
        rows = Rows(self.x, change.conditions[self.conditions], self.rows.extras)
        if (logits := rows.extras.get("logits")) is not None:  # its columns are outputs, which shift too
            rows = rows.with_extras(logits=logits[:, change.outputs[change.outputs < logits.shape[1]]])
        order = (rows.conditions >= 0).nonzero()[:, 0]
        # Rows of merged conditions are shuffled, or `trim` would always drop the newest.
        merged = (change.conditions[change.conditions >= 0].bincount() > 1)[rows.conditions[order]]
        order[merged] = order[merged][torch.randperm(int(merged.sum()))]
        self.keep(rows[order])
