"""Experience replay with an asymmetric cross-entropy (Caccia et al. 2022)."""

import torch
from torch import Tensor

from gr_framework import Lesson, Plan, ReplayRule, Step


class ERACE(ReplayRule):
    """Incoming rows compete only among their task's classes, and replayed rows among all."""

    scenarios = ("class",)
    scenario_reason = "elsewhere a row competes only among its task's classes already"
    terms = ("er_ace",)

    def begin_task(self, lesson: Lesson) -> Plan:
        # The new classes join the store first, since only replay teaches them to beat the old ones.
        self.refill(lesson, lesson.rows, self.capacity(lesson.classifier))
        return super().begin_task(lesson)

    def end_task(self, lesson: Lesson) -> None:
        pass

    def loss(self, step: Step) -> dict[str, Tensor]:
        if step.lesson.teacher is None:
            return {}
        batch, syllabus = step.batch, step.lesson.syllabus
        absent = torch.ones_like(step.output.logits[0], dtype=torch.bool)
        absent.index_fill_(0, syllabus.output_of[syllabus.old_conditions :], False)
        # If no row of a new class is replayed, half of the incoming ones stand in for those.
        count = batch.mix.real if batch.mix.stored or batch.mix.generated_new else batch.mix.real // 2
        incoming = (torch.arange(len(batch.x), device=absent.device) < count) & ~batch.old
        return {"er_ace": step.without(incoming[:, None] & absent).task_loss}
