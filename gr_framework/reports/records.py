"""What a finished run has recorded, and the words that say what its figures are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gr_framework.config.settings import read_config
from gr_framework.console import some
from gr_framework.evaluation.accuracy import summarise
from gr_framework.files import read_json
from gr_framework.options import split_commas

Json = Mapping[str, Any]


@dataclass(frozen=True)
class Record:
    folder: Path
    results: Json

    @cached_property
    def history(self) -> Sequence[Json]:
        return read_json(self.folder / "history.json")["tasks"]

    @property
    def quality(self) -> Json | None:
        """The scores of its replay, if it has any and they were measured."""
        return self._measured if "rows" in self._measured else None

    @property
    def audit(self) -> Json | None:
        return self._measured.get("audit")

    @cached_property
    def _measured(self) -> Json:
        path = self.folder / "quality.json"
        return read_json(path) if path.exists() else {}

    @property
    def confusion(self) -> dict[tuple[str, str], int]:
        return {(true, predicted): count for true, predicted, count in self.history[-1]["confusion"]}


def read_results(run: Path) -> dict[str, Any]:
    """results.json. Version 0.1 wrote fewer keys, and the run's other files supply the rest."""
    results = read_json(run / "results.json")
    if "accuracy_matrix" not in results or "scenario" in results:
        return results
    settings = read_config(run / "config.yaml")
    kinds = {"encoder": "encoder", "generator": "generator", "solver": "solver", "addon": "addons"}
    return results | {
        "scenario": settings["scenario"],
        "data": settings["data"],
        "components": {kind: split_commas(settings[key]) for kind, key in kinds.items()},
        "task_mean_accuracy": summarise(Record(run, results).history)["task_mean_accuracy"],
    }


def basis(results: Json) -> str:
    """What every accuracy of this run is."""
    return f"{results['scenario']}-IL, {results['scored_on']} data, mean over rows"


def data_name(results: Json) -> str:
    """Without the folders that it was in, which are no business of a page's readers."""
    sources = [results["data"]] if isinstance(results["data"], str) else results["data"]
    return some([Path(source).name for source in sources])


def components(results: Json) -> str:
    named = results["components"].items()
    return ", ".join(f"{kind} {name}" for kind, names in named for name in names if name != "none")
