"""Losses with one value for each row."""

from torch import Tensor
from torch.nn import functional as F

# The logit of a class that does not compete. It is finite, so that 0 * log 0 never arises.
MASKED = -1e4


def distillation(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """T^2 KL(softmax(teacher/T) || softmax(student/T)) for each row (Hinton et al. 2015).

    Classes that only the student has get probability zero from the teacher.
    """
    teacher = F.pad(teacher, (0, student.shape[1] - teacher.shape[1]), value=MASKED * temperature)
    log_teacher, log_student = (teacher / temperature).log_softmax(1), (student / temperature).log_softmax(1)
    return temperature**2 * (log_teacher.exp() * (log_teacher - log_student)).sum(1)


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Unlike torch's own label smoothing, this gives masked outputs no share."""
    log_p = logits.log_softmax(1)
    losses = F.nll_loss(log_p, targets, reduction="none")
    if not smoothing:
        return losses
    active = logits != MASKED
    return (1 - smoothing) * losses - smoothing * (log_p * active).sum(1) / active.sum(1)
