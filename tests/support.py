"""Small data and small scholars."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from gr_framework import Scholar, registry
from gr_framework.data.holdout import divide
from gr_framework.data.sources import read_dataset
from gr_framework.training.monitor import Monitor

SCRIPT = Path(__file__).parents[1] / "scripts" / "train_scholar.py"
QUICK = ("--generator", "mixture", "--solver.steps=30", "--mlp.hidden=32")
INSTANT = ("--generator=mixture", "--solver=mlp", "--solver.steps=2", "--mlp.hidden=8")
TINY = {
    "vae": {"hidden": 16, "latent": 4, "steps": 4, "batch_size": 8},
    "gan": {"hidden": 16, "critic_hidden": 16, "latent": 4, "steps": 3, "batch_size": 8},
    "diffusion": {"width": 16, "steps": 4, "batch_size": 8, "sampling_steps": 2, "distill_pool": 8},
    "mixture": {"clusters": 2, "rank": 4},
    "inversion": {"channels": 2, "steps": 2, "batch_size": 4},
    "mlp": {"hidden": (24, 16), "steps": 12, "batch_size": 16},
    "cnn": {"channels": (4, 6), "hidden": 12, "steps": 12, "batch_size": 16},
    "resnet": {"channels": (4, 8), "steps": 12, "batch_size": 16},
    "quick-resnet": {"channels": (4, 8), "steps": 12, "batch_size": 16},
    "patches": {"size": 3, "filters": 8, "cells": 3, "features": 24},
    "trained": {"channels": (32,), "side": 8, "cells": 2, "features": 24, "steps": 30, "batch_size": 16},
    "topic": {"nodes": 20, "gas_steps": 60},
    "bic": {"budget": 40, "generated_per_class": 20},
    "icarl": {"budget": 40},
    "rehearsal": {"budget": 40},
    "experts": {"hidden": 16, "steps": 12, "batch_size": 16},
    "ranpac": {"features": 96},
}
GENERATORS = list(registry.installed("generator"))
ADDONS = list(registry.installed("addon"))
SOLVERS = list(registry.installed("solver"))


def make(kind, name, **options):
    return registry.find(kind, name)(**TINY.get(name, {}) | options)


def tiny_scholar(generator=None, addons=(), solver="mlp", **settings):
    """Components may be given by name."""

    def made(kind, part):
        return make(kind, part) if isinstance(part, str) else part

    parts = made("generator", generator), made("solver", solver), [made("addon", addon) for addon in addons]
    return Scholar(*parts, device="cpu", **settings)


@cache
def _digits():
    source = divide("digits", read_dataset("digits"))
    return {"train": source.train.take(), "test": source.test.take()}


def digits(*labels, each=30, part="train"):
    split = _digits()[part]
    rows = np.concatenate([np.flatnonzero(split.y == label)[:each] for label in labels])
    return split.x[rows], split.y[rows]


def taught(scholar, *tasks, each=30):
    for labels in tasks:
        scholar.learn(*digits(*labels, each=each))
    return scholar


def accuracy_on(scholar, *labels, task=None):
    x, y = digits(*labels, each=None, part="test")
    return float(np.mean(np.array(scholar.predict(x, task)) == y))


def same_state(first, second):
    a, b = first.state_dict(), second.state_dict()
    # A stored extra is NaN where a row has none.
    return a.keys() == b.keys() and all(torch.equal(a[key].nan_to_num(1e9), b[key].nan_to_num(1e9)) for key in a)


def same_scholar(first, second):
    return all(same_state(a, b) for a, b in zip(first.parts.values(), second.parts.values(), strict=True))


def results(run):
    return json.loads(Path(run, "results.json").read_text())


def write_folders(root, classes, each=30, part="train"):
    """`classes` maps each folder's name to the digit that it holds."""
    for name, label in classes.items():
        Path(root, name).mkdir(parents=True)
        for number, image in enumerate(digits(label, each=each, part=part)[0]):
            Image.fromarray(image).save(Path(root, name, f"{number}.png"))
    return Path(root)


class Spy(Monitor):
    def __init__(self):
        self.losses = {}

    def on_mix(self, rows, replay_weight):
        self.mix, self.replay_weight = dict(rows), replay_weight

    def on_losses(self, phase, step, steps, losses):
        self.losses.setdefault(phase, []).append(dict(losses))
