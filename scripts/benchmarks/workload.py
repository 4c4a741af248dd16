"""What the cases work on: random images, in shapes that no preset was tuned for."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

BATCH = 128
EXEMPLARS = 600
LATENT = 64


@dataclass(frozen=True)
class Workload:
    side: int
    rows: int  # per class
    steps: int  # per task
    hidden: tuple[int, int]
    tasks: int = 3  # of two classes each

    def images(self) -> tuple[np.ndarray, np.ndarray]:
        """(n, 3, side, side) bytes, each class a noisy pattern of its own, and their labels."""
        random, shape = np.random.default_rng(0), (3, self.side, self.side)
        y = np.arange(2 * self.tasks).repeat(self.rows)
        patterns = random.integers(64, size=(2 * self.tasks, *shape), dtype=np.uint8)
        return patterns[y] + random.integers(192, size=(len(y), *shape), dtype=np.uint8), y

    def lessons(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(zip(*(np.split(array, self.tasks) for array in self.images()), strict=True))

    def as_npz(self, folder: Path) -> Path:
        path = folder / f"{self.tasks}x{self.rows}.npz"
        if not path.exists():
            x, y = self.images()
            np.savez(path, x_train=x, y_train=y)
        return path

    def as_files(self, folder: Path) -> Path:
        root = folder / "images"
        if not root.exists():
            for number, (image, label) in enumerate(zip(*self.images(), strict=True)):
                (root / str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image.transpose(1, 2, 0)).save(root / str(label) / f"{number}.png", compress_level=1)
        return root


SIZES = {"small": Workload(10, 256, 40, (96, 96)), "large": Workload(18, 2048, 128, (384, 384))}
