"""`scholar quality`: score every checkpoint of a finished run."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from gr_framework.console import warn
from gr_framework.data.stream import Stream
from gr_framework.errors import ScholarError
from gr_framework.evaluation.judge import Judge
from gr_framework.evaluation.perceptual import Perceptual, pretrained_trunk
from gr_framework.evaluation.replay_quality import SAMPLES, SampleScorer
from gr_framework.evaluation.samples import fixed_samples, real_samples
from gr_framework.files import read_json, write_json
from gr_framework.reports.quality import means_by
from gr_framework.reports.run import write_run_report
from gr_framework.runs.finished import saved_logging, saved_options, saved_results, saved_stream
from gr_framework.runs.setup import encode_stream
from gr_framework.runs.tracking import Tracker
from gr_framework.scholar.scholar import Scholar
from gr_framework.training.rows import Rows


def score_replay(
    run: Path, data: str | None = None, lpips: bool = True, device: str = "auto", trust_code: bool = False
) -> dict[str, Any]:
    """Write quality.json, add it to the report, and return it."""
    results, options = saved_results(run), saved_options(run)
    final = Scholar.load(run, device=device, trust_code=trust_code)
    if final.generator is None or options is None:
        raise ScholarError(f"{run} has no generator, so it has no replay to score")
    stream = encode_stream(saved_stream(run, data), final, options.cache)
    train, test = (_real_rows(final, stream, results["first_task"], part) for part in ("train", "test"))
    spatial = final.encoded_spec.pixels and options.stream != "permuted"
    perceptual, status = None, "skipped" if spatial else "unavailable: the samples are not images"
    if lpips and spatial:
        try:
            perceptual, status = Perceptual(pretrained_trunk(), final.device), "VGG16"
        except ScholarError as error:
            warn(status := f"unavailable: {error}")
    scorer = SampleScorer(
        train, test, spatial, Judge(train, spatial, final.device, options.may_expose(options.cache)), perceptual
    )

    rows = []
    earliest: dict[int, Tensor] = {}
    for entry in tqdm(read_json(run / "history.json")["tasks"], "scoring tasks", leave=False, disable=None):
        scholar = Scholar.load(run, entry["task"], device=device, trust_code=trust_code)
        samples = {number: x for number, x in _replayed(scholar).items() if number in scorer.training}
        for number, together in scorer.score_together(samples).items():
            task, label, _ = scholar.syllabus.conditions[number]
            correct, total = entry["scores"][task + 1 - results["first_task"]].get(str(label), (0, 0))
            row = {"task": entry["task"], "condition": number, "class": label, "age": entry["task"] - task - 1}
            row |= {"retained": correct / total if total else None, **scorer.score(number, samples[number]), **together}
            if final.generator.conditional:  # otherwise no latent belongs to a class
                row |= scorer.drift(earliest.setdefault(number, samples[number]), samples[number])
            rows.append(row)
    floor = [{"condition": number, **scorer.floor(number)} for number in scorer.training]
    quality = {"feature_space": scorer.judge.description, "lpips": status, "rows": rows, "floor": floor}
    write_json(run / "quality.json", quality)
    write_run_report(run, results)

    with Tracker(saved_logging(run), run, {"feature_space": scorer.judge.description}, job="quality") as tracker:
        for task, means in means_by("task", rows).items():
            tracker.log({"task": task} | {f"quality/{name}": value for name, value in means.items()})
    return quality


def _real_rows(scholar: Scholar, stream: Stream, first_task: int, part: str) -> Rows:
    found: dict[int, Tensor] = {}
    for index in range(len(stream)):
        found |= real_samples(scholar, getattr(stream, part)(index), first_task + index - 1)
    if not found:
        raise ScholarError(f"the data has no {part} rows of this run's classes")
    return Rows.join([Rows(x, torch.full((len(x),), condition)) for condition, x in found.items()])


def _replayed(scholar: Scholar) -> dict[int, Tensor]:
    """Samples by the condition that replay takes them for: their own, or the solver's label."""
    assert scholar.generator is not None
    samples, syllabus = fixed_samples(scholar, SAMPLES), scholar.syllabus
    if scholar.generator.conditional and scholar.replay.labels in ("auto", "condition"):
        return dict(enumerate(samples))
    x, tasks = samples.flatten(0, 1), syllabus.task_of.repeat_interleave(SAMPLES)
    outputs = scholar.classifier.scores(x, tasks).argmax(1)
    own_task = syllabus.task_of[:, None] == tasks
    # Where tasks share an output, a sample belongs to the task that it was drawn for.
    shared = syllabus.output_of.bincount()[syllabus.output_of] > 1
    members = (syllabus.output_of[:, None] == outputs) & (own_task | ~shared[:, None])
    return {number: x[chosen] for number, chosen in enumerate(members.cpu())}
