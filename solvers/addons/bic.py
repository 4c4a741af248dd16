"""Bias correction (Wu et al. 2019)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Addon, Lesson, Plan, Scholar, ScholarError, Step
from gr_framework.contracts.addon import Output
from gr_framework.learning.feeds import Rows, spread
from gr_framework.learning.losses import distillation
from gr_framework.learning.syllabus import Syllabus
from solvers.addons.exemplars import Budget, ExemplarStore


def fit_bias(logits: Tensor, targets: Tensor, weights: Tensor, old: int, prior: float) -> tuple[Tensor, Tensor]:
    """The alpha and beta that, applied to the outputs from `old` on, minimise cross-entropy.

    `prior` pulls them towards 1 and 0, or a few separable rows would send them to infinity.
    """
    offset = torch.zeros(2, dtype=torch.float64, device=logits.device, requires_grad=True)
    optimiser = torch.optim.LBFGS([offset], max_iter=100, line_search_fn="strong_wolfe")
    logits, weights = logits.double(), weights / weights.sum()

    def closure() -> Tensor:
        optimiser.zero_grad()
        corrected = torch.cat([logits[:, :old], (1 + offset[0]) * logits[:, old:] + offset[1]], dim=1)
        loss = (F.cross_entropy(corrected, targets, reduction="none") * weights).sum()
        loss = loss + prior * offset.square().sum() / len(logits)
        loss.backward()
        return loss

    optimiser.step(closure)
    return 1 + offset[0].detach(), offset[1].detach()


class BiC(Addon):
    """Rescales the newest classes' logits, fitted on rows that the solver never trains on."""

    class Config(Budget, Addon.Config):
        rows: Literal["auto", "exemplars", "generated"] = "auto"
        temperature: PositiveFloat = 2.0
        prior: NonNegativeFloat = 0.01
        generated_per_class: PositiveInt = 500

    config: Config
    scenarios = ("class",)
    scenario_reason = "it corrects new classes against old ones"
    alpha: Tensor
    beta: Tensor

    def owns(self, scholar: Scholar) -> set[str]:
        return {"the readout"} | (set() if self._generates(scholar) else {"the exemplars", "the distillation term"})

    def check(self, scholar: Scholar, syllabus: Syllabus) -> None:
        if not self._generates(scholar):
            self.config.require(2, scholar, syllabus, "bic")
        elif scholar.generator is None:
            raise ScholarError("bic.rows=generated needs a generator; choose one, or set bic.rows=exemplars")

    def build(self, scholar: Scholar) -> None:
        self.terms = () if self._generates(scholar) else ("bic",)
        self.store, self.validation = ExemplarStore(), ExemplarStore()

    def begin_task(self, lesson: Lesson) -> Plan:
        if not self.terms:  # generative replay is already the first stage
            return Plan()
        classes = len(lesson.syllabus.conditions)
        quota = max(1, self.config.capacity(lesson.scholar) // (10 * classes))
        self._room = self.config.capacity(lesson.scholar) - quota * classes
        self._held_out = torch.cat(
            [rows[torch.randperm(len(rows))[: min(quota, len(rows) // 2)]] for rows in lesson.rows.groups()]
        )
        self.validation.trim(quota)
        self.validation.add(lesson.rows[self._held_out])
        return Plan(self._held_out, self.store.rows, supervised=1 - _old_fraction(lesson.syllabus))

    def loss(self, step: Step) -> dict[str, Tensor]:
        teacher, rows = step.lesson.teacher, step.batch.hard_rows  # the others are distilled already
        if teacher is None or not self.terms:
            return {}
        targets = teacher.read_out(step.teacher_output)[:rows]
        errors = distillation(step.output.logits[:rows, : targets.shape[1]], targets, self.config.temperature)
        return {"bic": _old_fraction(step.lesson.syllabus) * (errors * step.batch.weights[:rows]).sum()}

    def end_task(self, lesson: Lesson) -> None:
        syllabus = lesson.syllabus
        # Earlier corrections live on in the weights, which learned from the corrected teacher.
        self.register_buffer("alpha", torch.ones(len(syllabus.outputs), device=lesson.device))
        self.register_buffer("beta", torch.zeros_like(self.alpha))
        if self.terms:
            self.store.refill(lesson, lesson.rows.without(self._held_out), self._room, self.config.selection)
        if 0 < syllabus.old_outputs < len(syllabus.outputs):
            rows = self.validation.rows if self.terms else self._generate(lesson)
            targets = syllabus.output_of[rows.conditions]
            if (targets < syllabus.old_outputs).any() and (targets >= syllabus.old_outputs).any():
                logits = lesson.scholar.infer(rows.x, syllabus.task_of[rows.conditions]).logits
                fitted = fit_bias(
                    logits, targets, 1 / targets.bincount()[targets], syllabus.old_outputs, self.config.prior
                )
                self.alpha[syllabus.old_outputs :], self.beta[syllabus.old_outputs :] = fitted

    def readout(self, output: Output) -> Tensor:
        return self.alpha * output.logits + self.beta

    def summary(self) -> dict[str, float]:
        return {"bic_alpha": float(self.alpha[-1]), "bic_beta": float(self.beta[-1])}

    @property
    def stored_real_samples(self) -> int:
        return len(self.store.rows) + len(self.validation.rows)

    def _generates(self, scholar: Scholar) -> bool:
        return self.config.rows == "generated" or (self.config.rows == "auto" and scholar.generator is not None)

    def _generate(self, lesson: Lesson) -> Rows:
        """Old and new classes alike, or the fit would correct the gap between real and generated."""
        generator, teacher, syllabus = lesson.scholar.generator, lesson.teacher, lesson.syllabus
        assert generator and teacher and teacher.generator
        conditions = spread(syllabus.mass, self.config.generated_per_class * len(syllabus.outputs)).to(lesson.device)
        if generator.conditional:
            return Rows(generator.draw(conditions), conditions)
        # Without conditions, old rows come from the teacher, with its labels. New ones are the
        # samples whose nearest neighbour is a real new row and not one of those.
        tasks = syllabus.task_of[conditions]
        old, x = teacher.generator.draw(conditions), generator.draw(conditions)
        first_condition = F.one_hot(syllabus.output_of).argmax(0)
        known = Rows(old, first_condition[teacher.scores(old, tasks).argmax(1)])
        real = lesson.rows[spread(lesson.rows.evenly(), len(conditions)).to(lesson.device)]
        neighbours = Rows.join([known, real])
        nearest = torch.cat([torch.cdist(part, neighbours.x.flatten(1)).argmin(1) for part in x.flatten(1).split(512)])
        return Rows.join([known, Rows(x, neighbours.conditions[nearest])[(nearest >= len(known)).nonzero()[:, 0]]])


def _old_fraction(syllabus: Syllabus) -> float:
    """The paper's lambda. Counted in conditions, so that more of a known class is still learned."""
    return syllabus.old_conditions / len(syllabus.conditions)
