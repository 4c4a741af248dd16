import torch
from support import Spy, digits, make, tiny_scholar
from torch.nn import functional as F

from gr_framework import Addon
from solvers.addons.si import SI


class Fall(Addon):
    """The task's loss on all its rows, before and after."""

    def begin_task(self, lesson):
        self.before = self.measure(lesson)

    def end_task(self, lesson):
        self.fall = self.before - self.measure(lesson)

    def measure(self, lesson):
        return F.cross_entropy(lesson.infer(lesson.rows).logits, lesson.rows.conditions)


class Recorded(SI):
    def measure(self, lesson):
        self.total = float(self.work.sum())
        return super().measure(lesson)


def test_the_work_adds_up_to_the_fall_in_the_tasks_own_loss():
    solver = make("solver", "mlp", epochs=150, batch_size=60, lr=2e-4, schedule="constant")
    scholar = tiny_scholar(None, [Fall(), Recorded(strength=5)], solver)
    for labels in (0, 1), (2, 3):  # in the second, the penalty pulls too, and must not count
        scholar.learn(*digits(*labels), spy := Spy())
        fall, si = scholar.addons
        torch.testing.assert_close(si.total, float(fall.fall), rtol=0.02, atol=0)
    assert spy.losses["solver"][-1]["si"] > 0
