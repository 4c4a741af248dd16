"""Tensors that are slow to compute, kept outside run folders and keyed by content."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.torch
from torch import Tensor

from gr_framework.console import warn
from gr_framework.errors import ScholarError
from gr_framework.files import write_atomically


def cache_root() -> Path:
    return Path(os.environ.get("SCHOLAR_CACHE") or platformdirs.user_cache_path("gr-framework") / "cache").expanduser()


def content_key(pieces: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        if isinstance(piece, Tensor | np.ndarray):
            array = np.ascontiguousarray(piece.detach().cpu() if isinstance(piece, Tensor) else piece)
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array.data)
        else:
            digest.update(piece if isinstance(piece, bytes) else repr(piece).encode())
    return digest.hexdigest()[:32]


def cached(key: str, compute: Callable[[], Tensor]) -> Tensor:
    path = cache_root() / f"features-{key}.safetensors"
    try:
        return safetensors.torch.load_file(path)["values"]
    except (FileNotFoundError, safetensors.SafetensorError):
        values = compute()
    umask = os.umask(0o077)  # features can give their images away, so the cache is its user's alone
    try:
        write_atomically(path, safetensors.torch.save({"values": values}))
    except (ScholarError, OSError) as error:
        warn(f"the features were not cached: {error}")
    finally:
        os.umask(umask)
    return values
