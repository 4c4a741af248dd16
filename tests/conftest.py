import os
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from gr_framework.cli import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_configure(config):
    """No network, and nothing read from or left in the user's own folders.

    This runs before collection, because the hub client reads its settings when it is imported.
    """
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    home = Path(folder.name)
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    folders = (
        "SCHOLAR_DATA",
        "SCHOLAR_CACHE",
        "HF_HOME",
        "HF_HUB_CACHE",
        "NETRC",
        *(f"WANDB_{k}_DIR" for k in ("CONFIG", "CACHE", "DATA")),
    )
    os.environ.update({name: str(home / name.lower()) for name in folders})
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # many tests expect the same bits twice, which only the CPU gives
    os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")


@pytest.fixture
def scholar(capsys, tmp_path, monkeypatch):
    """The real command, run in an empty folder. Returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        returned = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert returned == code, out + err
        return out + err

    return run


@pytest.fixture
def refused(scholar):
    """The one line with which the command refuses."""

    def run(*arguments):
        (line,) = scholar(*arguments, code=2).splitlines()
        assert line.startswith("error: ")
        return line

    return run


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes longer than these tests' training."""
    monkeypatch.setattr("gr_framework.runs.runner.write_run_report", lambda *_: None)


@pytest.fixture
def hub(monkeypatch):
    """timm's real models with random weights, in place of a download. Counts the downloads."""
    import timm

    create, downloads = timm.create_model, []

    def offline(name, pretrained, **options):
        downloads.extend([name] * pretrained)
        return create(name, pretrained=False, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    return downloads
