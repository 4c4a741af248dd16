"""The repeats of each configuration."""

from collections.abc import Iterable
from typing import NamedTuple

from gr_framework.errors import ScholarError
from gr_framework.options import split_commas

Numbers = str | int | Iterable[int]


class Seeds(NamedTuple):
    seed: int
    order_seed: int | None  # None leaves the order as it is configured

    @property
    def name(self) -> str:
        return f"seed-{self.seed}" + ("" if self.order_seed is None else f"-order-{self.order_seed}")


def paired_seeds(seeds: Numbers, order_seeds: Numbers, default: int) -> list[Seeds]:
    """The first seed with the first order, and so on. Crossing them would make runs depend on each other."""
    learning = _numbers("--seeds", seeds) or [default]
    orders: list[int | None] = [*_numbers("--order-seeds", order_seeds)] or [None]
    if len(learning) == 1 or len(orders) == 1:
        return list(dict.fromkeys(Seeds(seed, order) for seed in learning for order in orders))
    if len(learning) != len(orders):
        raise ScholarError(
            f"--seeds and --order-seeds are paired, so give as many of each, not {len(learning)} and {len(orders)}"
        )
    return list(dict.fromkeys(map(Seeds, learning, orders)))


def _numbers(flag: str, given: Numbers) -> list[int]:
    items = [str(item) for item in split_commas(given)]
    if not all(item.isdecimal() and int(item) < 2**32 for item in items):
        raise ScholarError(f"{flag} {','.join(items)}: give whole numbers below 2^32, such as 0,1,2")
    return [int(item) for item in items]
