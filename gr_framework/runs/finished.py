"""Reading a finished run's folder. It may be a stranger's, so no name in it is ever imported here."""

from pathlib import Path
from typing import Any

from gr_framework.config.resolution import RunOptions, Wandb
from gr_framework.config.settings import read_config
from gr_framework.data.sources import read_dataset
from gr_framework.data.stream import Stream, make_stream
from gr_framework.errors import ScholarError
from gr_framework.reports.records import read_results


def saved_options(run: Path) -> RunOptions | None:
    """None for a scholar that was saved from Python, with no run around it."""
    if not (run / "config.yaml").exists():
        return None
    return RunOptions.from_settings(read_config(run / "config.yaml"))


def saved_logging(run: Path) -> Wandb:
    """Where the run was logged. A saved file may keep W&B off or offline, but never put it online."""
    settings = read_config(run / "config.yaml").items()
    logging = Wandb.parse({key.removeprefix("wandb."): value for key, value in settings if key.startswith("wandb.")})
    return logging.model_copy(update={"mode": "auto"}) if logging.mode == "online" else logging


def saved_stream(run: Path, data: str | None = None) -> Stream:
    options = saved_options(run)
    if options is None:
        raise ScholarError(f"{run} has no config.yaml to say what it was trained on")
    return make_stream(read_dataset(data or options.data).with_test_set(options.validation), options)


def saved_results(run: Path) -> dict[str, Any]:
    if not (run / "results.json").exists():
        raise ScholarError(f"{run} holds no finished run; if it was interrupted, the same train command resumes it")
    results = read_results(run)
    if "accuracy_matrix" not in results:
        raise ScholarError(f"{run} is a distilled scholar, not a training run; use its teacher's folder")
    return results
