"""Networks that score replay. They see real data of every task, and never touch a scholar's training."""

from pathlib import Path

import torch
from torch import Tensor

from gr_framework import registry
from gr_framework.components.classifier import Output
from gr_framework.data.cache import cache_root, content_key
from gr_framework.errors import ScholarError
from gr_framework.scholar.scholar import Scholar
from gr_framework.training.rows import Rows

JUDGE_STEPS = 600
PROBE_STEPS = 250


def classifier(rows: Rows, spatial: bool, steps: int, device: torch.device) -> Scholar:
    """A small network trained to tell the rows' conditions."""
    kind, size = ("cnn", {"channels": (16, 32, 32), "hidden": 64}) if spatial else ("mlp", {"hidden": (256, 64)})
    scholar = Scholar(
        None, registry.find("solver", kind)(steps=steps, batch_size=64, lr=4e-3, **size), device=str(device)
    )
    scholar.learn(rows.x, rows.conditions)
    return scholar


class Judge:
    """Depends on the real rows alone, so every generator and seed meets the same one."""

    def __init__(self, real: Rows, spatial: bool, device: torch.device, cache: bool) -> None:
        folder = Path(cache_root(), f"judge-{content_key([real.x, real.conditions, spatial, JUDGE_STEPS])}")
        try:
            self.network = Scholar.load(folder, device=str(device))
        except ScholarError:
            self.network = classifier(real, spatial, JUDGE_STEPS, device)
            if cache:
                self.network.save(folder)
        self.description = f"the 64 last hidden units of a small {'CNN' if spatial else 'MLP'} trained on the real data"

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's features, and the condition that the judge takes it for."""
        tasks = torch.zeros(len(x), dtype=torch.long, device=self.network.device)
        output: Output = self.network.classifier.infer(self.network.encode(x).values, tasks)
        return output.features.cpu(), torch.tensor(self.network.classes)[output.logits.argmax(1).cpu()]
