import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from gr_framework.components.backbone import Backbone
from gr_framework.components.sampler import Sampler
from gr_framework.data.inputs import DataSpec, as_float
from gr_framework.data.syllabus import Syllabus
from gr_framework.devices import full_width_products
from gr_framework.options import Scenario
from gr_framework.training.losses import MASKED

PIECE = 256


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


@dataclass(eq=False)
class Classifier:
    """From encoded rows to scores: the solver's backbone and head, and the add-ons' gates and readout.

    It holds the generator too, which a solver may classify by and which a teacher replays from.
    `tasks` is always each row's task index; only task-IL heeds it.
    """

    solver: Backbone
    addons: Sequence[Any]
    generator: Sampler | None
    syllabus: Syllabus
    spec: DataSpec = field(init=False, repr=False)  # of encoded rows; set when the networks are built

    @property
    def scenario(self) -> Scenario:
        return self.syllabus.scenario

    @property
    def device(self) -> torch.device:
        return self.syllabus.device

    @property
    def takes_release(self) -> bool:
        """Whether its generator is made for a privacy guarantee. That stays so if the guarantee is ended."""
        return bool(self.generator and self.generator.takes_release)

    def __call__(self, x: Tensor, tasks: Tensor, step: int | None = None) -> Output:
        """Features and raw logits of float rows, with gradients. `step` is None outside training."""

        def gate(site: int, activations: Tensor) -> Tensor:
            for addon in self.addons:
                activations = addon.gate(site, activations, tasks, step)
            return activations

        features = self.solver.features(x, *([gate] if self.addons and self.solver.sites() else []))
        return Output(features, self.solver.logits(features, self))

    def read_out(self, output: Output) -> Tensor:
        """The logits after the add-ons' corrections."""
        for addon in self.addons:
            output = Output(output.features, addon.readout(output))
        return output.logits

    def within_task(self, logits: Tensor, tasks: Tensor) -> Tensor:
        """In task-IL, take the other tasks' outputs out of each row's competition."""
        if self.scenario != "task":
            return logits
        return logits.masked_fill(self.syllabus.task_of != tasks[:, None], MASKED)

    def decide(self, output: Output, tasks: Tensor) -> Tensor:
        """The scores that predictions come from."""
        scores = self.read_out(output)
        if unlearned := len(self.syllabus.outputs) - scores.shape[1]:  # a closed form, in mid-task
            scores = F.pad(scores, (0, unlearned), value=MASKED)
        return self.within_task(scores, tasks)

    @torch.no_grad()
    @full_width_products()
    def infer(self, x: Tensor, tasks: Tensor) -> Output:
        """Features and raw logits of any number of rows, in eval mode and without gradients."""
        with self.evaluating():
            piece = self.spec.piece(PIECE)
            pieces = zip(x.split(piece), tasks.split(piece), strict=True)
            outputs = [self(as_float(rows.to(self.device)), task) for rows, task in pieces]
        return Output(*map(torch.cat, zip(*outputs, strict=True)))

    @torch.no_grad()
    def scores(self, x: Tensor, tasks: Tensor) -> Tensor:
        """`decide` for any number of rows."""
        return self.decide(self.infer(x, tasks), tasks)

    def frozen(self) -> "Classifier":
        """A copy that no gradient reaches."""
        teacher = copy.deepcopy(self)
        for part in filter(None, (teacher.solver, teacher.generator, *teacher.addons)):
            part.requires_grad_(False)
        return teacher

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Looking at a solver in mid-task must not move its statistics."""
        training = [module for module in self.solver.modules() if module.training]
        if training:
            self.solver.eval()
        try:
            yield
        finally:
            for module in training:
                module.training = True
