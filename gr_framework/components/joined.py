"""Several encoders as one. A checkpoint and a configuration know only the members, each under its own name."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gr_framework.components.encoder import Encoder
from gr_framework.data.images import REDUCED_SIDE
from gr_framework.data.inputs import DataSpec, Inputs, as_float, in_batches
from gr_framework.errors import ScholarError
from gr_framework.randomness import seeded
from gr_framework.training.monitor import Monitor

THUMBNAIL = (REDUCED_SIDE, REDUCED_SIDE)
BATCH = 64


class Joined(Encoder):
    """Its members' features, end to end. Beside a member that takes images of any size, the others get thumbnails."""

    def __init__(self, members: Sequence[Encoder]) -> None:
        super().__init__()
        if any(member.invertible for member in members):
            raise ScholarError("the inputs themselves cannot be joined to an encoder's features; leave out none")
        self.layers = nn.ModuleList(members)
        self.resizes = any(member.resizes for member in members)
        self.public = all(member.public for member in members)

    def __repr__(self) -> str:
        return repr(members_of(self))

    def image_shape(self, typical: tuple[int, ...]) -> tuple[int, ...] | None:
        return next(member.image_shape(typical) for member in members_of(self) if member.resizes)

    def build(self, spec: DataSpec) -> DataSpec:
        small = replace(spec, shape=(spec.shape[0], *THUMBNAIL)) if self.resizes else spec
        self.sizes = [member.build(spec if member.resizes else small).size for member in members_of(self)]
        return DataSpec((sum(self.sizes),), pixels=False)

    def learn(self, x: Inputs, classes: Tensor, seed: int, monitor: Monitor) -> None:
        small = torch.cat([_thumbnails(as_float(batch)) for batch in in_batches(x, BATCH)]) if self.resizes else x
        for member in members_of(self):
            with seeded(seed, "encoder"):  # so that it learns what it would alone
                member.learn(x if member.resizes else small, classes, seed, monitor)

    def forward(self, x: Tensor) -> Tensor:
        small = _thumbnails(x) if self.resizes else x
        return torch.cat([member(x if member.resizes else small).flatten(1) for member in members_of(self)], dim=1)

    def condense(self, features: Tensor) -> Tensor:
        parts = zip(members_of(self), features.split(self.sizes, dim=1), strict=True)
        return torch.cat([member.condense(own) for member, own in parts], dim=1)

    def for_export(self) -> "Joined":
        return Joined([member.for_export() for member in members_of(self)])


def joined(encoders: Sequence[Encoder]) -> Encoder:
    members = [member for encoder in encoders for member in members_of(encoder)]
    return Joined(members) if len(members) > 1 else members[0]


def members_of(encoder: Encoder) -> list[Encoder]:
    return [*encoder.layers] if isinstance(encoder, Joined) else [encoder]


def _thumbnails(x: Tensor) -> Tensor:
    return F.interpolate(x, THUMBNAIL, mode="bicubic", antialias=True).clamp(0, 1)
