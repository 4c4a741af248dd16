import math
from collections.abc import Callable

import torch
from torch import Tensor


def in_pieces(function: Callable[[Tensor], Tensor], x: Tensor, rows: float) -> Tensor:
    """`function(x)`, on a CPU for about `rows` rows a thread at a time: more would spill out of its cache."""
    if not x.is_cpu or torch.compiler.is_exporting():
        return function(x)
    return torch.cat([function(piece) for piece in x.split(math.ceil(torch.get_num_threads() * rows))])
