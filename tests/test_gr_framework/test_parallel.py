"""Two CPU ranks, which meet through a file and talk over loopback."""

import os
import subprocess
import sys

from support import SCRIPT, results, same_scholar

from gr_framework import Scholar

RANK = """
import os, sys
import torch.distributed as dist
from support import ADDONS, GENERATORS, taught, tiny_scholar
from gr_framework import train

rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
for name in GENERATORS:
    taught(tiny_scholar(name, solver="cnn"), (0, 1), (2, 3)).save(f"{rank}/{name}")
for name in ADDONS:
    scenario = "task" if name == "hat" else "class"
    taught(tiny_scholar(None, [name], "cnn", scenario=scenario), (0, 1), (2, 3)).save(f"{rank}/{name}")
train("together", generator="mixture", tasks=2, solver={"steps": 200})
"""


def test_two_ranks_agree_and_one_of_them_writes(tmp_path, scholar, no_report):
    shared = os.environ | {
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": str(SCRIPT.parents[1] / "tests"),
    }
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK], env=shared | {"RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    printed = [process.communicate(timeout=200)[0] for process in ranks]
    assert [process.returncode for process in ranks] == [0, 0]
    assert "Final accuracy" in printed[0]
    assert "Final accuracy" not in printed[1]
    saved = list((tmp_path / "0").iterdir())
    assert len(saved) >= 17
    for run in saved:
        assert same_scholar(Scholar.load(run), Scholar.load(tmp_path / "1" / run.name)), run.name
    scholar("train", "--generator=mixture", "--tasks=2", "--solver.steps=200", "--out=alone")
    assert abs(results("together")["final_accuracy"] - results("alone")["final_accuracy"]) <= 0.01
