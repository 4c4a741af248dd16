"""Where a run computes: one device, or one per process under torchrun, and at what precision."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gr_framework.errors import ScholarError


def choose_device(name: str) -> torch.device:
    """`auto` is this process's GPU if there is one, and otherwise the CPU."""
    if name in ("auto", "cuda") and torch.cuda.is_available():
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    elif name == "auto":
        name = "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in ["cpu", *gpus]:
        raise ScholarError(f"device '{name}' is not available; choose from: {', '.join(['auto', 'cpu', *gpus])}")
    device = torch.device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


# Older releases of torch do not say, and get the plain paths.
_CPU: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()


@contextmanager
def full_width_products(wanted: bool = True) -> Iterator[None]:
    """Twice the speed of matrix products on AMD's AVX-512 processors, where MKL uses only AVX2.

    Allowing bfloat16 sends them to oneDNN, which without AMX still computes in float32.
    It keeps a compiled kernel for every shape, so turn this off where small products keep changing theirs.
    """
    if not _CPU.get("avx512_bf16") or "AMD" not in _CPU["cpu_name"] or _CPU["amx_tile"]:
        yield
        return
    products: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16" if wanted else "ieee"
    try:
        yield
    finally:
        products.fp32_precision = before


def mixed_precision(device: torch.device, wanted: bool) -> torch.autocast:
    """bfloat16, unless the device would have to emulate it, which is far slower than float32."""
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else _CPU.get("avx512_bf16", False)
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and native)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def local_rows(batch_size: int) -> int:
    """This process's part of a batch."""
    return max(2, batch_size // world_size())


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes if torchrun started several."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    # The others wait while the first process evaluates, which may take far longer than NCCL's ten minutes.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(days=1))
    try:
        yield
    finally:
        dist.destroy_process_group()


def average_across_ranks(tensors: Sequence[Tensor]) -> None:
    if world_size() > 1:
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors]) / world_size()
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def copy_from_first_rank(tensors: Iterable[Tensor]) -> None:
    if world_size() > 1:
        for tensor in tensors:
            shared = tensor.detach().contiguous()
            dist.broadcast(shared, 0)
            tensor.detach().copy_(shared)


def wait_for_all_ranks() -> None:
    if world_size() > 1:
        dist.barrier()
