import pytest
import torch

from gr_framework import Scholar, devices
from solvers.mlp import MLP


def test_full_width_products_keep_float32s_precision():
    a, b = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    with devices.full_width_products():
        product = a @ b
    assert (product - a.double() @ b.double()).abs().max() < 1e-3  # bfloat16 would be off by about 0.1


def test_learning_leaves_the_callers_precision_as_it_was():
    scholar = Scholar(None, MLP(steps=2), device="cpu")
    scholar.learn(torch.randn(8, 4), [0, 1] * 4)
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_mixed_precision_is_used_only_where_the_processor_has_it(monkeypatch, native, expected):
    monkeypatch.setattr(devices, "_CPU", {"avx512_bf16": native})
    with devices.mixed_precision(torch.device("cpu"), True):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == expected
