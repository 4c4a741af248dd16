"""Bias correction (Wu et al. 2019)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gr_framework import (
    Classifier,
    ExemplarKeeper,
    ExemplarStore,
    Lesson,
    Output,
    Plan,
    Renumbering,
    Rows,
    ScholarError,
    Selection,
    Step,
    Syllabus,
    Tones,
    spread,
)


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


class BiC(ExemplarKeeper):
    """Rescales the newest classes' logits, fitted on rows that the solver never trains on."""

    class Config(ExemplarKeeper.Config):
        selection: Selection = "herding"
        rows: Literal["auto", "exemplars", "generated"] = "auto"
        temperature: PositiveFloat = 2.0
        prior: NonNegativeFloat = 0.01
        generated_per_class: PositiveInt = 500

    config: Config
    adjustable = ("budget", "budget_bytes", "temperature", "prior", "generated_per_class")
    scenarios = ("class",)
    scenario_reason = "it corrects new classes against old ones"
    fewest_per_class = 2
    merges = True
    alpha: Tensor
    beta: Tensor

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the readout"} | (set() if self._generates(classifier) else {"the exemplars", "the distillation term"})

    def check(self, classifier: Classifier, syllabus: Syllabus) -> None:
        if not self._generates(classifier):
            super().check(classifier, syllabus)
        elif classifier.generator is None:
            raise ScholarError("bic.rows=generated needs a generator; choose one, or set bic.rows=exemplars")

    def build(self, classifier: Classifier) -> None:
        self.terms = () if self._generates(classifier) else ("bic",)
        self.store, self.validation = ExemplarStore(), ExemplarStore()
        self._uncorrected(0, classifier.device)

    def begin_task(self, lesson: Lesson) -> Plan:
        syllabus = lesson.syllabus
        # Earlier corrections live on in the weights, which learn from the corrected teacher.
        self._uncorrected(len(syllabus.outputs), lesson.device)
        if not self.terms:  # generative replay is already the first stage
            generator = lesson.classifier.generator
            needs_real_rows = lesson.teacher and generator and not generator.conditional
            most = self.config.generated_per_class if needs_real_rows else 0
            self._held_out = _some_of_each(lesson.rows, [most] * len(syllabus.conditions), 0.1)
            return Plan(self._held_out)
        capacity, classes = self.capacity(lesson.classifier), len(syllabus.outputs)
        per_class = max(1, capacity // (10 * classes))
        quotas = self.quotas(syllabus, per_class)
        self._room, self._held_out = capacity - per_class * classes, _some_of_each(lesson.rows, quotas, 0.5)
        self.validation.trim(quotas)
        self.validation.add(lesson.rows[self._held_out])
        return Plan(self._held_out, self.store.rows, supervised=1 - _old_fraction(syllabus))

    def loss(self, step: Step) -> dict[str, Tensor]:
        if step.lesson.teacher is None or not self.terms:
            return {}
        errors = step.distil_old_outputs(self.config.temperature)
        return {"bic": _old_fraction(step.lesson.syllabus) * (errors * step.batch.weights[: len(errors)]).sum()}

    def end_task(self, lesson: Lesson) -> None:
        if self.terms:
            self.refill(lesson, lesson.rows.without(self._held_out), self._room)
        if 0 < lesson.syllabus.old_outputs < len(lesson.syllabus.outputs):
            self._correct(lesson, self.validation.rows if self.terms else self._generate(lesson))

    def readout(self, output: Output) -> Tensor:
        if len(self.alpha) != output.logits.shape[1]:  # the generator is learning new classes
            return output.logits
        return self.alpha * output.logits + self.beta

    def renumber(self, change: Renumbering) -> None:
        super().renumber(change)
        self.alpha, self.beta = self.alpha[change.outputs], self.beta[change.outputs]

    def summary(self) -> dict[str, float]:
        return {"bic_alpha": float(self.alpha[-1]), "bic_beta": float(self.beta[-1])}

    def _uncorrected(self, outputs: int, device: torch.device) -> None:
        self.register_buffer("alpha", torch.ones(outputs, device=device))
        self.register_buffer("beta", torch.zeros_like(self.alpha))

    def _correct(self, lesson: Lesson, rows: Rows) -> None:
        old, targets = lesson.syllabus.old_outputs, lesson.syllabus.output_of[rows.conditions]
        if (targets < old).all() or (targets >= old).all():
            return
        output = lesson.infer(rows)
        fitted = fit_bias(output.logits, targets, 1 / targets.bincount()[targets], old, self.config.prior)
        self.alpha[old:], self.beta[old:] = fitted
        # A solver takes whatever looks generated for old. Undoing that would deepen its bias on real rows.
        before, after = (logits.softmax(1)[:, old:].sum() for logits in (output.logits, self.readout(output)))
        if not self.terms and after > before:
            self.alpha[old:], self.beta[old:] = 1, 0

    def _generates(self, classifier: Classifier) -> bool:
        return self.config.rows == "generated" or (self.config.rows == "auto" and classifier.generator is not None)

    def _generate(self, lesson: Lesson) -> Rows:
        """Old and new classes must look alike, or the fit would correct the gap between real and generated."""
        generator, teacher, syllabus = lesson.classifier.generator, lesson.teacher, lesson.syllabus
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


def _some_of_each(rows: Rows, quotas: list[int], share: float) -> Tensor:
    """Random positions: each condition's quota, or this share of its rows if that is fewer."""
    picks = []
    for members in rows.groups():
        count = min(quotas[int(rows.conditions[members[0]])], int(len(members) * share))
        picks.append(members[torch.randperm(len(members))[:count]])
    return torch.cat(picks)


def _old_fraction(syllabus: Syllabus) -> float:
    """The paper's lambda. Counted in conditions, so that more of a known class is still learned."""
    return syllabus.old_conditions / len(syllabus.conditions)
