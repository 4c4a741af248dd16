"""A pretended GPU. Storages are tagged, and CUDA's rules on mixing devices are applied to the tags."""

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
READS = {"item", "tolist", "cpu", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
OF_UNKNOWN_SIZE = {"nonzero", "unique", "unique_consecutive", "bincount", "masked_select"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as"}


def storage_of(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def on_gpu(tensor):
    return getattr(storage_of(tensor), "on_gpu", False)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def placed(value, gpu):
    for tensor in tensors_in(value):
        storage_of(tensor).on_gpu = gpu
    return value


class SimulatedGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.may_wait = True

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if name == "__get__" and (field := func.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[field] if on_gpu(args[0]) else func(*args)
        given = tensors_in(args[0] if name == "__deepcopy__" else (args, kwargs))
        gpu = any(map(on_gpu, given))
        if name in ("to", "cpu"):
            return self.moved(name, *args, **kwargs)
        if kwargs.get("device") is not None and name != "_parse_to":
            wanted = torch.device(kwargs["device"]).type == "cuda"
            return placed(func(*args, **kwargs | {"device": "cpu"} if wanted else kwargs), wanted)
        if not gpu or name in MAY_MIX:
            return func(*args, **kwargs)
        assert name not in ("numpy", "__array__"), "NumPy cannot read a tensor on a GPU"
        self.check_mixing(name, args, given)
        masked = name in ("__getitem__", "__setitem__") and any(t.dtype == torch.bool for t in tensors_in(args[1]))
        assert self.may_wait or not (masked or name in READS | OF_UNKNOWN_SIZE), f"{name} waits for the GPU in a step"
        return placed(func(*args, **kwargs), True)

    def moved(self, name, tensor, *args, **kwargs):
        device, dtype = (torch.device("cpu"), None) if name == "cpu" else torch._C._nn._parse_to(*args, **kwargs)[:2]
        like = next(iter(tensors_in(args)), tensor if device is None else None)
        gpu = device.type == "cuda" if like is None else on_gpu(like)
        assert self.may_wait or gpu or not on_gpu(tensor), "a copy to the host waits for the GPU in a step"
        layout = kwargs.get("memory_format", torch.preserve_format)
        return placed(tensor.to(dtype or tensor.dtype, copy=gpu != on_gpu(tensor), memory_format=layout), gpu)

    def check_mixing(self, name, args, given):
        if name in ("__getitem__", "__setitem__"):  # indices may be on the host, and a plain slice is a copy
            indices = tensors_in(args[1])
            if not indices:
                return
            given = [args[0], *tensors_in(args[2:])]
            assert on_gpu(args[0]), "a tensor on the host cannot be indexed from a GPU"
        assert all(on_gpu(tensor) or not tensor.ndim for tensor in given), (
            f"{name} mixes a GPU's tensors with the host's"
        )
