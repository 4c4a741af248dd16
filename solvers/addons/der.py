"""Dark experience replay (Buzzega et al. 2020)."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from gr_framework import Lesson, ReplayRule, Rows, Step


def logit_errors(logits: Tensor, remembered: Tensor) -> Tensor:
    """Squared errors against the logits that each row had. `remembered` is NaN, or ends, where it had none.

    In the paper's fixed head, later classes' logits are stored too, and are low. Here they did not exist, so they
    count only where they rise above the row's lowest.
    """
    remembered = F.pad(remembered, (0, logits.shape[1] - remembered.shape[1]), value=torch.nan)
    lowest = remembered.nan_to_num(torch.inf).amin(1, keepdim=True)
    return torch.where(remembered.isnan(), F.relu(logits - lowest), logits - remembered.nan_to_num()).square()


class DER(ReplayRule):
    """Replayed rows keep the logits that they had when they were stored. DER++, or DER with beta=0."""

    class Config(ReplayRule.Config):
        alpha: NonNegativeFloat = 0.3  # weighs the replayed rows' logits
        beta: NonNegativeFloat = 1.0  # weighs their labels

    config: Config
    terms = ("labels", "der")

    def extras(self, lesson: Lesson, rows: Rows) -> dict[str, Tensor]:
        return {"logits": lesson.infer(rows).logits}

    def loss(self, step: Step) -> dict[str, Tensor]:
        if step.lesson.teacher is None:
            return {}
        batch, classifier = step.batch, step.lesson.classifier
        # A sample is new at every step, so the teacher gives its logits.
        remembered = batch.extras["logits"] if batch.extras else step.teacher_output.logits
        errors = logit_errors(step.output.logits, remembered)
        if classifier.scenario == "task":  # only a row's own head matters
            own = classifier.syllabus.task_of == batch.tasks[:, None]
            errors = errors * own / own.float().mean(1, keepdim=True)
        on_labels = torch.where(batch.old, self.config.beta, 1.0) * step.row_losses
        on_logits = self.config.alpha * batch.old * errors.mean(1)
        return {"labels": (batch.weights * on_labels).sum(), "der": (batch.weights * on_logits).sum()}
