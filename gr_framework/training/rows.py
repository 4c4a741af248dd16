from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from gr_framework.data.inputs import as_float


@dataclass(frozen=True)
class Rows:
    """Encoded inputs (pixels may be bytes), each with its condition and any extras."""

    x: Tensor
    conditions: Tensor
    extras: Mapping[str, Tensor] = field(default_factory=dict)  # floats, one value or vector for each row

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, positions: Tensor) -> "Rows":
        extras = {name: values.index_select(0, positions) for name, values in self.extras.items()}
        return Rows(self.x.index_select(0, positions), self.conditions.index_select(0, positions), extras)

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        """Where a row lacks an extra, or has a shorter one, the gap is NaN."""
        if len(parts) == 1:
            return parts[0]
        same_type = len({part.x.dtype for part in parts}) == 1
        x = torch.cat([part.x if same_type else as_float(part.x) for part in parts])
        extras = {name: _joined_extra(name, parts) for name in sorted({name for part in parts for name in part.extras})}
        return Rows(x, torch.cat([part.conditions for part in parts]), extras)

    def with_extras(self, **extras: Tensor) -> "Rows":
        return replace(self, extras={**self.extras, **{name: values.detach() for name, values in extras.items()}})

    def as_floats(self) -> "Rows":
        return Rows(as_float(self.x), self.conditions, self.extras)

    def groups(self) -> list[Tensor]:
        """The positions of each condition's rows, in the order of the conditions."""
        ordered, positions = self.conditions.sort(stable=True)
        return list(positions.split(ordered.unique_consecutive(return_counts=True)[1].tolist()))

    def without(self, positions: Tensor) -> "Rows":
        kept = torch.ones_like(self.conditions, dtype=torch.bool).index_fill_(0, positions, False)
        return self[kept.nonzero()[:, 0]]

    def evenly(self) -> Tensor:
        """Row weights under which each condition has a total of one."""
        conditions = self.conditions.cpu()
        return 1 / conditions.bincount()[conditions].double()


def _joined_extra(name: str, parts: Sequence[Rows]) -> Tensor:
    shape = max(part.extras[name].shape[1:] for part in parts if name in part.extras)
    joined = torch.full((sum(map(len, parts)), *shape), torch.nan, device=parts[0].x.device)
    for room, part in zip(joined.split([len(part) for part in parts]), parts, strict=True):
        if (values := part.extras.get(name)) is not None:
            room[tuple(map(slice, values.shape))] = values
    return joined
