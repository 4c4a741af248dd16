"""One function per command. Each imports only what it uses."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gr_framework.console import say, show_table
from gr_framework.errors import ScholarError
from gr_framework.files import write_atomically
from gr_framework.runs.finished import open_run, saved_results

MAX_SAMPLED_VALUES = 100_000_000
AUDITED_CLASSES_SHOWN = 12


def train(**settings: Any) -> None:
    from gr_framework.runs import runner

    runner.train(**settings)


def study(**settings: Any) -> None:
    from gr_framework.studies import study

    study.study(**settings)


def quality(run: Path, **settings: Any) -> None:
    from gr_framework.reports.audit import audit_finding, audit_note, audit_table
    from gr_framework.reports.causes import largest_cause
    from gr_framework.reports.quality import caption, table_by_task
    from gr_framework.runs.quality import score_replay

    scores = score_replay(run, **settings)
    if "rows" in scores:
        table = table_by_task(scores)
        show_table(["Score", *(row[0] for row in table.rows)], list(zip(table.header, *table.rows, strict=True))[1:])
        say(f"Each column is after that task. {caption(scores)}")
    if "causes" in scores:
        say(largest_cause("This run", [scores["causes"]]))
    if scores["audit"]["mean"]:
        table = audit_table(scores["audit"])
        show_table(table.header, table.rows if "unsaved" in scores else table.rows[: 1 + AUDITED_CLASSES_SHOWN])
    say(f"{audit_finding(scores['audit'])} {audit_note(scores['audit'])}")
    if "unsaved" in scores:
        say("These figures have no privacy guarantee, so they are not saved in the run.")
    else:
        say(f"Scores for each class are in {run / 'report.html'} and quality.json")


def report(run: Path) -> None:
    from gr_framework.reports.run import write_run_report
    from gr_framework.reports.study import write_study_report

    if (run / "study.json").exists():
        write_study_report(run)
    else:
        write_run_report(run, saved_results(run))
    say(f"Wrote {run / 'report.html'}")


def sample(
    run: Path, n: int = 8, label: str | None = None, seed: int = 0, out: Path | None = None, **opening: Any
) -> None:
    from gr_framework.reports.grids import grid_png

    scholar = open_run(run, **opening)
    pixels = scholar.encoded_spec.pixels
    out = out or run / "samples" / f"drawn.{'png' if pixels else 'npz'}"
    if out.suffix.lower() not in (suffixes := (".png", ".npz") if pixels else (".npz",)):
        raise ScholarError(
            f"--out must end in {' or '.join(suffixes)} for this run's {'images' if pixels else 'vectors'}"
        )
    labels = [label] if label is not None else list(dict.fromkeys(scholar.classes))
    if n * len(labels) * scholar.encoded_spec.size > MAX_SAMPLED_VALUES:
        raise ScholarError(f"{n} samples a class exceed the limit of {MAX_SAMPLED_VALUES:,} values; ask for fewer")
    if label is None and scholar.generator and not scholar.generator.conditional:
        x, arrays = scholar.sample(n * len(labels), seed=seed), {}
    else:
        x, arrays = torch.cat([scholar.sample(n, each, seed) for each in labels]), {"y": np.repeat(labels, n)}
    if out.suffix.lower() == ".png":
        write_atomically(out, grid_png(x.unflatten(0, (-1, n))))
    else:
        np.savez(file := io.BytesIO(), x=x.numpy(), allow_pickle=False, **arrays)
        write_atomically(out, file.getvalue())
    say(f"Wrote {len(x)} samples to {out}")


def predict(
    run: Path,
    inputs: Sequence[Path],
    csv: Path | None = None,
    task: int | None = None,
    unknown: bool = False,
    false_alarms: float | None = None,
    **opening: Any,
) -> None:
    from gr_framework.runs.prediction import FALSE_ALARMS, label_inputs, require_replaceable

    if csv:
        require_replaceable(csv)
    false_alarms = false_alarms or (FALSE_ALARMS if unknown else None)
    table = label_inputs(open_run(run, **opening), inputs, task, false_alarms)
    if csv:
        write_atomically(csv, table.to_csv())
        say(f"Wrote {len(table.rows)} labels to {csv}")
    else:
        for path, label, *numbers in table.rows:
            say("  ".join([path, str(label) or "-", *(f"{number:.3f}" for number in numbers)]))
    if false_alarms:
        say(
            f"{sum(row[1] == '' for row in table.rows)} of {len(table.rows)} rows have no label: their novelty is over "
            f"{1 - false_alarms:g}, as that of about {100 * false_alarms:g}% of the rows of known classes is."
        )


def evaluate(**arguments: Any) -> None:
    from gr_framework.runs import scoring

    scoring.evaluate(**arguments)


def distill(run: Path, out: Path, solver: str | None = None, **flags: Any) -> None:
    from gr_framework.config.settings import flatten
    from gr_framework.runs.distillation import distill_run

    opening = {name: flags.pop(name) for name in ("after_task", "device", "trust_code") if name in flags}
    distill_run(open_run(run, **opening), run, out, solver, flatten(flags))


def forget(**arguments: Any) -> None:
    from gr_framework.runs import edits

    edits.forget(**arguments)


def rename(**arguments: Any) -> None:
    from gr_framework.runs import edits

    edits.rename(**arguments)


def merge(**arguments: Any) -> None:
    from gr_framework.runs import edits

    edits.merge(**arguments)


def export(run: Path, out: Path | None = None, task: int | None = None, **opening: Any) -> None:
    from gr_framework.scholar import export

    out = out or run / "model.onnx"
    difference = export.export(open_run(run, device="cpu", **opening), out, task)
    say(f"Wrote {out}; in onnxruntime its probabilities are within {difference:.1g} of the original's.")


def info(run: Path | None) -> None:
    from gr_framework.cli import overview

    if run:
        overview.describe_run(run)
    overview.describe_caches()


def list_names(name: str | None) -> None:
    from gr_framework.cli import overview

    if name:
        overview.list_options(name)
    else:
        overview.list_everything()
