"""Continual learning by generative replay. These names are the public API, which docs/api.md describes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gr_framework.components.addon import Addon, Plan
    from gr_framework.components.backbone import Gate, Site, ungated
    from gr_framework.components.classifier import Classifier, Output
    from gr_framework.components.encoder import Encoder
    from gr_framework.components.generator import Generator
    from gr_framework.components.keeper import ExemplarKeeper, ReplayRule, Selection
    from gr_framework.components.lesson import Lesson
    from gr_framework.components.module_solver import ModuleSolver
    from gr_framework.components.network import Network
    from gr_framework.components.neural import NeuralGenerator
    from gr_framework.components.penalty import Penalty, Spring
    from gr_framework.components.privacy import Privacy
    from gr_framework.components.release import Release, principal_axes, release
    from gr_framework.components.replay import Batch
    from gr_framework.components.sampler import Slope
    from gr_framework.components.solver import ClosedFormSolver, Solver
    from gr_framework.components.step import Step
    from gr_framework.components.store import ExemplarStore
    from gr_framework.components.tones import Tones
    from gr_framework.data.inputs import DataSpec, Inputs, as_float, in_batches
    from gr_framework.data.syllabus import Renumbering, Syllabus
    from gr_framework.devices import full_width_products, mixed_precision
    from gr_framework.errors import ScholarError
    from gr_framework.options import BelowOne, Fraction, Listed, Options, Replay, Training
    from gr_framework.randomness import seeded
    from gr_framework.runs.evaluator import Evaluator
    from gr_framework.runs.runner import train
    from gr_framework.scholar.conformance import check_addon, check_encoder, check_generator, check_solver
    from gr_framework.scholar.scholar import Scholar
    from gr_framework.studies.study import study
    from gr_framework.training.feeds import spread
    from gr_framework.training.layers import GrowingEmbedding, GrowingLinear
    from gr_framework.training.loop import Objective, minimise
    from gr_framework.training.monitor import Monitor
    from gr_framework.training.rows import Rows

__version__ = "0.2.0"

# Imported on first use, so that `scholar --help` needs no torch.
_NAMES = {
    "components.addon": ["Addon", "Plan"],
    "components.backbone": ["Gate", "Site", "ungated"],
    "components.classifier": ["Classifier", "Output"],
    "components.encoder": ["Encoder"],
    "components.generator": ["Generator"],
    "components.keeper": ["ExemplarKeeper", "ReplayRule", "Selection"],
    "components.lesson": ["Lesson"],
    "components.module_solver": ["ModuleSolver"],
    "components.network": ["Network"],
    "components.neural": ["NeuralGenerator"],
    "components.penalty": ["Penalty", "Spring"],
    "components.privacy": ["Privacy"],
    "components.release": ["Release", "principal_axes", "release"],
    "components.replay": ["Batch"],
    "components.sampler": ["Slope"],
    "components.solver": ["ClosedFormSolver", "Solver"],
    "components.step": ["Step"],
    "components.store": ["ExemplarStore"],
    "components.tones": ["Tones"],
    "data.inputs": ["DataSpec", "Inputs", "as_float", "in_batches"],
    "data.syllabus": ["Renumbering", "Syllabus"],
    "devices": ["full_width_products", "mixed_precision"],
    "errors": ["ScholarError"],
    "options": ["BelowOne", "Fraction", "Listed", "Options", "Replay", "Training"],
    "runs.evaluator": ["Evaluator"],
    "randomness": ["seeded"],
    "runs.runner": ["train"],
    "scholar.conformance": ["check_addon", "check_encoder", "check_generator", "check_solver"],
    "scholar.scholar": ["Scholar"],
    "studies.study": ["study"],
    "training.feeds": ["spread"],
    "training.layers": ["GrowingEmbedding", "GrowingLinear"],
    "training.loop": ["Objective", "minimise"],
    "training.monitor": ["Monitor"],
    "training.rows": ["Rows"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
