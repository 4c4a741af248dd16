"""Weights & Biases. It never prompts, and no failure of it ends a run."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from gr_framework.config.resolution import Wandb
from gr_framework.console import is_first_process, say, warn

PATIENCE = 20  # seconds to wait for the server, at the start and at the end


class Tracker:
    def __init__(self, options: Wandb, folder: Path, config: Mapping[str, Any], job: str = "train") -> None:
        self.run: Any = None
        mode = os.environ.get("WANDB_MODE", "auto") if options.mode == "auto" else options.mode
        if mode == "disabled" or not is_first_process():
            return
        with self._guarded():
            import wandb

            self.wandb = wandb
            settings = wandb.Settings(
                silent=True, console="off", disable_git=True, init_timeout=PATIENCE, finish_timeout=PATIENCE
            )
            online = mode not in ("offline", "dryrun") and wandb.login(prompt=False, verify=False)
            details: dict[str, Any] = {
                "project": options.project or os.environ.get("WANDB_PROJECT", "gr-framework"),
                "entity": options.entity,
                "group": options.group,
                "name": folder.resolve().name,
                "job_type": job,
                "dir": folder,
                "config": dict(config),
                "settings": settings,
                "reinit": "create_new",
            }
            try:
                self.run = wandb.init(mode="online" if online else "offline", **details)
            except wandb.Error as error:
                warn(f"W&B did not answer, so this run is logged offline: {error}")
                self.run = wandb.init(mode="offline", **details)
            # A resumed run goes back in steps, which W&B's own step counter would drop.
            self.run.define_metric("*", step_metric="task")
            for phase in ("generator", "solver"):
                self.run.define_metric(f"{phase}/*", step_metric=f"{phase}/step")
            where = shlex.quote(str(Path(self.run.dir).parent))
            say(
                f"W&B is offline. To upload this run: wandb sync {where}"
                if self.run.offline
                else f"W&B: {self.run.url}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self.run:
            with self._guarded():
                self.run.finish(exit_code=int(failure is not None))

    def log(self, values: Mapping[str, Any], images: Mapping[str, Path] | None = None) -> None:
        if self.run:
            with self._guarded():
                self.run.log({**values, **{key: self.wandb.Image(str(path)) for key, path in (images or {}).items()}})

    def log_table(self, name: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        if self.run:
            with self._guarded():
                self.run.log({name: self.wandb.Table(columns=list(header), data=list(rows), allow_mixed_types=True)})

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"W&B failed, so the run goes on without it: {type(error).__name__}: {error}")
            self.run = None
