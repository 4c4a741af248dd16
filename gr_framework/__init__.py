"""Continual learning by generative replay."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gr_framework.contracts.addon import Addon, Plan, Step
    from gr_framework.contracts.conformance import check_generator
    from gr_framework.contracts.encoder import Encoder
    from gr_framework.contracts.generator import Generator
    from gr_framework.contracts.neural import NeuralGenerator
    from gr_framework.contracts.solver import Solver
    from gr_framework.data.inputs import DataSpec
    from gr_framework.errors import ScholarError
    from gr_framework.learning.layers import GrowingEmbedding
    from gr_framework.learning.lesson import Lesson
    from gr_framework.learning.scholar import Scholar
    from gr_framework.options import Options, Replay
    from gr_framework.runs.runner import train

# Imported on first use, so that `scholar --help` needs no torch.
_HOMES = {
    "Addon": "contracts.addon",
    "DataSpec": "data.inputs",
    "Encoder": "contracts.encoder",
    "Generator": "contracts.generator",
    "GrowingEmbedding": "learning.layers",
    "Lesson": "learning.lesson",
    "NeuralGenerator": "contracts.neural",
    "Options": "options",
    "Plan": "contracts.addon",
    "Replay": "options",
    "Scholar": "learning.scholar",
    "ScholarError": "errors",
    "Solver": "contracts.solver",
    "Step": "contracts.addon",
    "check_generator": "contracts.conformance",
    "train": "runs.runner",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
