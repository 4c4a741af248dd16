"""Every preset trains through the real command, cut down to a few steps on a few small images."""

import numpy as np
import pytest
from support import results

from gr_framework import Scholar
from gr_framework.config.resolution import resolve
from gr_framework.config.settings import preset_layers, preset_names
from gr_framework.runs.setup import set_up

CIFAR = [name for name in preset_names() if name.startswith("cifar")]
FEW = {
    "steps": 2,
    "first_steps": 2,
    "batch_size": 4,
    "sampling_steps": 2,
    "distill_pool": 2,
    "gas_steps": 20,
    "filters": 8,
    "features": 24,
    "cells": 1,
    "pool": 8,
    "mixed_precision": False,  # very slow on a CPU
}
SMALLER = {"timm": ["--timm.model=test_vit", "--timm.size=32"], "diffusion": ["--diffusion.channels=8,8,8"]}


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_is_valid_and_its_parts_go_together(name):
    assert Scholar.from_preset(name).solver


@pytest.mark.parametrize("name", CIFAR)
def test_a_cifar_preset_trains_on_a_local_copy(name, scholar, no_report, hub):
    x = np.random.default_rng(0).integers(256, size=(24, 8, 8, 3), dtype=np.uint8)
    np.savez("copy.npz", x_train=x, y_train=np.arange(24) % 3, x_test=x[:3], y_test=np.arange(3))
    config = resolve([*preset_layers(name), {}])
    flags = [
        f"--{section}.{option}={FEW[option]}"
        for section, options in (config.sections | {"replay": config.replay}).items()
        for option in FEW.keys() & dict(options).keys()
    ]
    flags += [flag for section in config.sections for flag in SMALLER.get(section, ())]
    scholar("train", f"--preset={name}", "--data=copy.npz", "--tasks=2,1", "--out=run", *flags)
    assert [len(row) for row in results("run")["accuracy_matrix"]] == [1, 2]
    assert bool(results("run")["stored_real_samples"]) == (config.run.generator is None)


def test_seed_1993_gives_the_usual_class_order(tmp_path):
    np.savez(tmp_path / "copy.npz", x_train=np.zeros((100, 2)), y_train=range(100))
    stream = set_up({"preset": "cifar100-icarl", "data": str(tmp_path / "copy.npz")}).stream
    assert stream.tasks[0].classes == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
