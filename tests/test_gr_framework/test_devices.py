import pytest
import torch

from gr_framework import Scholar, devices, seeded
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


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_each_rank_takes_its_own_gpu(monkeypatch, name):
    for function, answer in {"is_available": True, "device_count": 4, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert devices.choose_device(name) == torch.device("cuda:2")


def test_every_gpu_is_seeded(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "default_generators", streams := (torch.Generator(), torch.Generator()))
    with seeded("purpose"):
        assert [stream.initial_seed() for stream in streams] == [torch.initial_seed()] * 2


def test_a_study_for_gpus_is_submitted_from_a_node_without_one(scholar, monkeypatch):
    from submitit.slurm.slurm import SlurmExecutor

    def submit(executor, *_):
        scripts.append(executor._make_submission_file_text("job", "uid"))
        raise RuntimeError("there is no cluster")

    scripts = []
    monkeypatch.setattr(SlurmExecutor, "affinity", lambda *_: 2)
    monkeypatch.setattr(SlurmExecutor, "_internal_process_submissions", submit)
    flags = "--generator=mixture", "--device=cuda", "--out=study", "--slurm", "slurm_exclusive=false"
    assert "no cluster" in scholar("study", *flags, code=2)
    assert "--cpus-per-task=4" in scripts[0]
    assert "exclusive" not in scripts[0]
