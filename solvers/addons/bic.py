"""Bias correction (Wu et al. 2019)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Addon, Lesson, Plan, Scholar, ScholarError, Step
from gr_framework.components.addon import Output
from gr_framework.components.tones import Tones
from gr_framework.data.syllabus import Syllabus
from gr_framework.training.feeds import Rows, spread
from gr_framework.training.losses import distillation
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
            generator = lesson.scholar.generator
            needs_real_rows = lesson.teacher and generator and not generator.conditional
            self._held_out = _some_of_each(lesson.rows, self.config.generated_per_class if needs_real_rows else 0, 0.1)
            return Plan(self._held_out)
        classes = len(lesson.syllabus.conditions)
        quota = max(1, self.config.capacity(lesson.scholar) // (10 * classes))
        self._room = self.config.capacity(lesson.scholar) - quota * classes
        self._held_out = _some_of_each(lesson.rows, quota, 0.5)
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
            self._correct(lesson, self.validation.rows if self.terms else self._generate(lesson))

    def readout(self, output: Output) -> Tensor:
        return self.alpha * output.logits + self.beta

    def summary(self) -> dict[str, float]:
        return {"bic_alpha": float(self.alpha[-1]), "bic_beta": float(self.beta[-1])}

    @property
    def stored_real_samples(self) -> int:
        return len(self.store.rows) + len(self.validation.rows)

    def _correct(self, lesson: Lesson, rows: Rows) -> None:
        old, targets = lesson.syllabus.old_outputs, lesson.syllabus.output_of[rows.conditions]
        if (targets < old).all() or (targets >= old).all():
            return
        output = lesson.scholar.infer(rows.x, lesson.syllabus.task_of[rows.conditions])
        fitted = fit_bias(output.logits, targets, 1 / targets.bincount()[targets], old, self.config.prior)
        self.alpha[old:], self.beta[old:] = fitted
        # A solver takes whatever looks generated for old. Undoing that would deepen its bias on real rows.
        before, after = (logits.softmax(1)[:, old:].sum() for logits in (output.logits, self.readout(output)))
        if not self.terms and after > before:
            self.alpha[old:], self.beta[old:] = 1, 0

    def _generates(self, scholar: Scholar) -> bool:
        return self.config.rows == "generated" or (self.config.rows == "auto" and scholar.generator is not None)

    def _generate(self, lesson: Lesson) -> Rows:
        """Old and new classes must look alike, or the fit would correct the gap between real and generated."""
        generator, teacher, syllabus = lesson.scholar.generator, lesson.teacher, lesson.syllabus
        assert generator and teacher and teacher.generator
        conditions = spread(syllabus.mass, self.config.generated_per_class * len(syllabus.outputs)).to(lesson.device)
        if generator.conditional:
            return Rows(generator.draw(conditions), conditions)
        # Nothing could label samples of the new classes, so those rows are real, and the old ones take their tones.
        old = teacher.generator.draw(conditions)
        if generator.spec.pixels:
            tones = Tones().to(lesson.device)
            tones.add_condition(lesson.rows.x)
            tones.calibrate(old[None])
            old = tones(old, torch.zeros_like(conditions))
        outputs = teacher.scores(old, syllabus.task_of[conditions]).argmax(1)
        first_condition = F.one_hot(syllabus.output_of).argmax(0)
        return Rows.join([Rows(old, first_condition[outputs]), lesson.rows[self._held_out]])


def _some_of_each(rows: Rows, most: int, share: float) -> Tensor:
    return torch.cat([each[torch.randperm(len(each))[: min(most, int(len(each) * share))]] for each in rows.groups()])


def _old_fraction(syllabus: Syllabus) -> float:
    """The paper's lambda. Counted in conditions, so that more of a known class is still learned."""
    return syllabus.old_conditions / len(syllabus.conditions)
