"""What is timed. A case whose name starts with `scholar` is a command; the others use the Python API."""

import copy
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import TensorDataset

from benchmarks.measure import Case
from benchmarks.workload import BATCH, EXEMPLARS, LATENT, Workload
from gr_framework import ClosedFormSolver, Network, Privacy, Replay, Scholar, registry, train
from gr_framework.data.sources import read_dataset
from gr_framework.evaluation import health, metrics
from gr_framework.evaluation.perceptual import Perceptual, pretrained_trunk
from gr_framework.evaluation.samples import fixed_samples
from gr_framework.reports.run import write_run_report
from gr_framework.runs.finished import saved_results

# The options under which an add-on does the same work as Avalanche's.
AS_THE_PEER: dict[str, dict[str, Any]] = {
    "ewc": {"samples": None},
    "mas": {"samples": None},
    "lwf": {"warm_up": 0},
    "icarl": {"budget": EXEMPLARS},
    "bic": {"budget": EXEMPLARS, "selection": "random"},
}


def all_cases(workload: Workload, folder: Path) -> Iterator[Case]:
    for cases in (_learning, _closed_forms, _inputs, _scoring, _using, _scaling):
        yield from cases(workload, folder)


def _learning(workload: Workload, folder: Path) -> Iterator[Case]:
    for name in registry.installed("generator"):
        fresh = partial(_scholar, workload, name, solver_steps=1)
        yield Case(f"fit {name}", partial(_teaching, workload, fresh))
        yield Case(f"sample {name}", partial(_sampling, workload, name))
    plain = {"conditional": False, "hidden": workload.hidden, "latent": LATENT}
    replay = Replay(share=0.5, on_top=True, labels="hard")
    fresh = partial(_scholar, workload, "vae", options=plain, replay=replay)
    yield Case("learn with replay", partial(_teaching, workload, fresh), _peer("replay", workload))
    for name in registry.installed("addon"):
        generator = "mixture" if name == "separate" else None
        fresh = partial(_scholar, workload, generator, [name], scenario="task" if name == "hat" else "class")
        peer = _peer(name, workload) if name in AS_THE_PEER else None
        yield Case(f"learn with {name}", partial(_teaching, workload, fresh), peer)


def _closed_forms(workload: Workload, folder: Path) -> Iterator[Case]:
    for name in registry.installed("solver"):
        if issubclass(kind := registry.find("solver", name), ClosedFormSolver):
            fresh = partial(Scholar, "mixture" if kind.needs_likelihood else None, name, device="cpu")
            yield Case(f"solve {name}", partial(_teaching, workload, fresh))
    bayes = partial(Scholar, "mixture", "bayes", device="cpu")
    yield Case("solve privately", partial(_teaching, workload, partial(bayes, privacy=Privacy(epsilon=3))))

    def taught() -> Scholar:
        return _teaching(workload, bayes)()

    yield Case("novelty", lambda: partial(taught().novelty, workload.images()[0]))
    yield Case("forget", lambda: partial(_on_a_copy, taught(), Scholar.forget, [0]))
    yield Case("merge", lambda: partial(_on_a_copy, taught(), Scholar.merge, taught()))


def _inputs(workload: Workload, folder: Path) -> Iterator[Case]:
    """The ways in which rows and networks come from users."""

    def from_a_data_set() -> Callable[[], object]:
        items = TensorDataset(*map(torch.tensor, workload.images()))
        return lambda: Scholar(None, "nearest-mean", device="cpu").learn(items)

    def with_a_module() -> Scholar:
        module = nn.Sequential(nn.Flatten(), nn.Linear(3 * workload.side**2, workload.hidden[0]), nn.ReLU())
        return Scholar("mixture", Network(module, steps=workload.steps, batch_size=BATCH), device="cpu")

    def encoding(name: str) -> Callable[[], object]:
        (x, y), scholar = workload.images(), Scholar(None, "nearest-mean", encoder=name, device="cpu")
        scholar.learn(x[::16], y[::16])
        return partial(scholar.encode, x[::16])

    yield Case("read a Dataset", from_a_data_set)
    yield Case("learn with a module", partial(_teaching, workload, with_a_module))
    for name in "patches", "timm":
        yield Case(f"encode {name}", partial(encoding, name))


def _on_a_copy(scholar: Scholar, edit: Callable[..., object], argument: object) -> None:
    edit(copy.deepcopy(scholar), argument)


def _scoring(workload: Workload, folder: Path) -> Iterator[Case]:
    real, fake = torch.randn(2, workload.rows // 2, 64)
    for metric in (metrics.frechet_distance, metrics.kernel_distance, metrics.coverage):
        yield Case(f"quality {metric.__name__}", partial(partial, metric, real, fake))
    images = torch.rand(workload.rows // 16, 3, workload.side, workload.side)
    yield Case("quality lpips", lambda: partial(Perceptual(pretrained_trunk(), torch.device("cpu")).embed, images))

    def health_check() -> Callable[[], object]:
        samples = fixed_samples(_taught(workload, "mixture"), health.SAMPLES)
        return partial(health.examine, samples, dict(enumerate(samples.flip(1))))

    yield Case("quality health check", health_check)


def _using(workload: Workload, folder: Path) -> Iterator[Case]:
    @cache
    def run() -> Path:
        train(folder / "run", **_settings(workload, folder))
        return folder / "run"

    def reading_files() -> Callable[[], object]:
        root, scholar = str(workload.as_files(folder)), _taught(workload, "mixture")
        return lambda: scholar.encode(read_dataset(root).train.x)

    yield Case("read npz", lambda: partial(read_dataset, str(workload.as_npz(folder))))
    yield Case("read image files", reading_files)
    yield Case("predict", lambda: partial(_taught(workload, "mixture").predict, workload.images()[0]))
    yield Case("load", lambda: partial(Scholar.load, run(), device="cpu"))
    yield Case("report", lambda: partial(write_run_report, run(), saved_results(run())))
    yield Case("scholar --help", lambda: ["--help"])
    yield Case("scholar train", partial(_training_command, workload, folder))
    yield Case("scholar predict", lambda: ["predict", str(run()), str(workload.as_files(folder)), "--device=cpu"])
    yield Case("scholar sample", lambda: ["sample", str(run()), "--device=cpu"])
    yield Case("scholar quality", lambda: ["quality", str(run()), "--no-lpips", "--device=cpu"])
    yield Case("scholar report", lambda: ["report", str(run())])
    yield Case("scholar evaluate", lambda: ["evaluate", str(run()), f"--data={workload.as_files(folder)}"])
    yield Case("scholar forget", lambda: ["forget", str(run()), "--classes=0", f"--out={tempfile.mkdtemp(dir=folder)}"])


def _scaling(workload: Workload, folder: Path) -> Iterator[Case]:
    """Ten times the rows, with ten times the steps to see them in, and ten times the tasks."""
    larger = {
        "rows": replace(workload, rows=10 * workload.rows, steps=10 * workload.steps),
        "tasks": replace(workload, tasks=10 * workload.tasks),
    }
    for name, scaled in larger.items():
        yield Case(f"scholar train, 10x {name}", partial(_training_command, scaled, folder))


def _scholar(
    workload: Workload,
    generator: str | None,
    addons: Sequence[str] = (),
    options: dict[str, Any] | None = None,
    solver_steps: int | None = None,
    **settings: Any,
) -> Scholar:
    training = {"steps": workload.steps, "batch_size": BATCH}
    kind = registry.find("generator", generator) if generator else None
    solving = {"steps": solver_steps or workload.steps, "batch_size": BATCH}
    solver, sizes = ("quick-resnet", {}) if generator == "inversion" else ("mlp", {"hidden": workload.hidden})
    return Scholar(
        kind and kind(**(training if "steps" in kind.Config.model_fields else {}), **options or {}),
        registry.find("solver", solver)(**sizes, **solving),
        [registry.find("addon", name)(**AS_THE_PEER.get(name, {})) for name in addons],
        device="cpu",
        **settings,
    )


def _teaching(workload: Workload, fresh: Callable[[], Scholar]) -> Callable[[], Scholar]:
    lessons = workload.lessons()

    def teach() -> Scholar:
        scholar = fresh()
        for x, y in lessons:
            scholar.learn(x, y)
        return scholar

    return teach


@cache
def _taught(workload: Workload, generator: str) -> Scholar:
    """Barely trained, which changes nothing about the time that it takes to use."""
    return _teaching(workload, partial(_scholar, replace(workload, steps=1), generator))()


def _sampling(workload: Workload, generator: str) -> Callable[[], object]:
    return partial(_taught(workload, generator).sample, 2 * workload.rows)


def _settings(workload: Workload, folder: Path) -> dict[str, Any]:
    data = {"data": workload.as_npz(folder), "tasks": workload.tasks, "preset": "vectors", "device": "cpu"}
    return data | {"solver.steps": workload.steps, "mlp.hidden": ",".join(map(str, workload.hidden))}


def _training_command(workload: Workload, folder: Path) -> list[str]:
    flags = _settings(workload, folder) | {"out": tempfile.mkdtemp(dir=folder)}
    return ["train", *(f"--{name}={value}" for name, value in flags.items())]


def _peer(method: str, workload: Workload) -> Callable[[], Callable[[], object]] | None:
    if not find_spec("avalanche"):
        return None
    from benchmarks.peer import teaching

    return partial(teaching, method, workload)
