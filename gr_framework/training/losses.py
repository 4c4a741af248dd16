"""The distillation loss, shared by replay, LwF, BiC and compression."""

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
