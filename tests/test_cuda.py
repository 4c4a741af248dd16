import os
import runpy
import shutil
import subprocess
import sys

import pytest
from support import SCRIPT

CHECK = SCRIPT.with_name("check_cuda.py")


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("names", ["vae|gan|diffusion", "mixture|bayes|ranpac|cnn", "ewc|lwf|icarl|hat|der"])
def test_components_on_a_real_gpu(names):
    """In a process of its own, since this one hides the GPU."""
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    done = subprocess.run(
        [sys.executable, CHECK, f"--only=^({names})$"], env=environment, capture_output=True, text=True
    )
    if "is not available" in done.stderr:
        pytest.skip("this build of torch cannot use the GPU")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_check_itself_on_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["check_cuda.py", "--device=cpu", "--only=bayes|nearest"])
    assert runpy.run_path(str(CHECK))["main"]() == 0
    assert "2 of 2 components work on cpu" in capsys.readouterr().out
