"""Reading a run's folder. It may be a stranger's, so no name in it is ever imported here."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from gr_framework.config.schema import RunOptions, Wandb
from gr_framework.config.settings import read_config
from gr_framework.console import warn
from gr_framework.data.cache import content_key
from gr_framework.data.cutting import make_stream
from gr_framework.data.dataset import Dataset
from gr_framework.data.ledger import Ledger
from gr_framework.data.public import privately
from gr_framework.data.sources import BUILT_IN, read_dataset
from gr_framework.data.stream import Stream
from gr_framework.errors import ScholarError
from gr_framework.files import read_json
from gr_framework.reports.records import read_results
from gr_framework.runs import format1, private
from gr_framework.scholar.checkpoint import Manifest, read_manifest, saved_tasks
from gr_framework.scholar.scholar import Scholar

LEDGER = "learned-rows.json"
Model = TypeVar("Model", bound=BaseModel)


class _Entry(BaseModel):
    model_config = ConfigDict(extra="allow")
    task: int
    classes: list[int | str]
    scores: list[dict[str, list[int]]]
    addons: dict[str, Any]
    warnings: list[str]
    seconds: float


class History(BaseModel):
    format: int = 1
    identity: dict[str, Any]
    tasks: list[_Entry]


def read_checked(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate(read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise ScholarError(f"{path} is damaged ({where}: {problem['msg']}); restore it from a copy") from None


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


def shortfall(run: Path) -> str | None:
    """How far a run came, such as "2 of 5 tasks", if it stopped before its last task."""
    options = None if (run / "results.json").exists() else saved_options(run)
    if options is None or not options.tasks:
        return None
    done, planned = len(saved_tasks(run)), len(options.tasks) if len(options.tasks) > 1 else options.tasks[0]
    return f"{done} of {planned} tasks" if done < planned else None


def require_finished(run: Path, after_task: int | None = None) -> None:
    if after_task is None and (progress := shortfall(run)):
        otherwise = "".join(f", or pass --after-task {last} to use it as it is" for last in saved_tasks(run)[-1:])
        raise ScholarError(f"{run} has learned only {progress}; repeat its train command to finish it{otherwise}")


def open_run(run: Path, after_task: int | None = None, **opening: Any) -> Scholar:
    """The scholar of a finished run, or of any run after one of its tasks."""
    require_finished(run, after_task)
    return Scholar.load(run, after_task, **opening)


def checkpoint_key(manifest: Manifest) -> str:
    return content_key([manifest.key, *map(tuple, manifest.conditions)])


def saved_results(run: Path) -> dict[str, Any]:
    if not (path := run / "results.json").exists():
        progress = f" (only {short})" if (short := shortfall(run)) else ""
        raise ScholarError(f"{run} holds no finished run{progress}; if it was interrupted, the same command resumes it")
    results = read_json(path)
    if isinstance(results, dict) and "distill" in results:
        raise ScholarError(f"{run} is a distilled scholar, not a training run; use its teacher's folder")
    if isinstance(results, dict) and "edit" in results:
        raise ScholarError(f"{run} is an edited scholar, not a training run; score it with `scholar evaluate`")
    if not isinstance(results, dict) or not {"accuracy_matrix", "first_task"} <= results.keys():
        raise ScholarError(f"{path} is damaged; delete it, and the same train command writes it again")
    read_checked(run / "history.json", History)
    return read_results(run)


def saved_stream(run: Path, data: str | list[str] | None = None) -> Stream:
    """The run's tasks, with the hold-out that it had. `data` is where its data are now."""
    options = saved_options(run)
    if options is None:
        raise ScholarError(f"{run} has no config.yaml to say what it was trained on")
    names = options.sources if data is None else [data] if isinstance(data, str) else data
    if any(name.startswith("<") for name in names):
        raise ScholarError(f"{run} was given its data in Python, so they can't be read again")
    with privately(bool(options.epsilon)):
        datasets = {name: read_dataset(name, options.classes) for name in names}
    changed = format1.is_run(run) and not format1.was_trained_on(run, datasets[names[0]], options.parent)
    if changed and not datasets[names[0]].test:
        warn(f"{names[0]} or the parent has changed since {run} was trained, so the hold-out may hold learned rows")
    return _stream(run, options, datasets)


def saved_ledger(run: Path, task: int) -> Ledger:
    """The run's record of what it had learned after `task`."""
    return read_checked(run / LEDGER, Ledger).until(task) if (run / LEDGER).exists() else Ledger(whole=False)


def learned_rows(run: Path, task: int, dataset: Dataset) -> Ledger:
    """What a run had learned after `task`. Of one that kept no record, we can only tell if it was `dataset`."""
    if (run / LEDGER).exists():
        return saved_ledger(run, task)
    options = saved_options(run)
    if options and format1.is_run(run) and format1.was_trained_on(run, dataset, options.parent):
        stream = _stream(run, options, {options.sources[0]: dataset})
        return Ledger(whole=options.parent is None).extended(stream, saved_tasks(run)[0]).until(task)
    return Ledger(whole=False)


def _stream(run: Path, options: RunOptions, datasets: dict[str, Dataset]) -> Stream:
    is_format_1, known = format1.is_run(run), [condition.label for condition in read_manifest(run).conditions]
    sources = []
    for name, dataset in datasets.items():
        dataset = format1.as_it_was_read(dataset) if is_format_1 else dataset
        by_content = name not in BUILT_IN and not is_format_1
        sources.append(private.divided(name, dataset.spelled_like(known), options, by_content, known))
    return make_stream(private.without_copies(sources) if options.epsilon else sources, options)
