"""Continual learning by generative replay."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gr_framework.components.addon import Addon, Plan, Step
    from gr_framework.components.encoder import Encoder
    from gr_framework.components.generator import Generator
    from gr_framework.components.lesson import Lesson
    from gr_framework.components.neural import NeuralGenerator
    from gr_framework.components.solver import Solver
    from gr_framework.data.inputs import DataSpec
    from gr_framework.errors import ScholarError
    from gr_framework.options import Options, Replay
    from gr_framework.runs.runner import train
    from gr_framework.scholar.conformance import check_generator
    from gr_framework.scholar.scholar import Scholar
    from gr_framework.studies.study import study
    from gr_framework.training.layers import GrowingEmbedding

# Imported on first use, so that `scholar --help` needs no torch.
_HOMES = {
    "Addon": "components.addon",
    "DataSpec": "data.inputs",
    "Encoder": "components.encoder",
    "Generator": "components.generator",
    "GrowingEmbedding": "training.layers",
    "Lesson": "components.lesson",
    "NeuralGenerator": "components.neural",
    "Options": "options",
    "Plan": "components.addon",
    "Replay": "options",
    "Scholar": "scholar.scholar",
    "ScholarError": "errors",
    "Solver": "components.solver",
    "Step": "components.addon",
    "check_generator": "scholar.conformance",
    "study": "studies.study",
    "train": "runs.runner",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
