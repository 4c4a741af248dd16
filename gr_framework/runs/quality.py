"""`scholar quality`: audit what a finished run leaks, score its every checkpoint, and measure why it forgot."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from gr_framework.components.network import Network
from gr_framework.config.schema import RunOptions
from gr_framework.console import warn
from gr_framework.data.stream import Stream
from gr_framework.errors import ScholarError
from gr_framework.evaluation.accuracy import accuracy
from gr_framework.evaluation.causes import can_split, newest_samples, split_distance
from gr_framework.evaluation.judge import Judge
from gr_framework.evaluation.perceptual import Perceptual, pretrained_trunk
from gr_framework.evaluation.replay_quality import SAMPLES, SampleScorer
from gr_framework.evaluation.samples import fixed_samples, real_samples, sorted_by_solver
from gr_framework.files import write_json
from gr_framework.reports.quality import means_by
from gr_framework.reports.records import Json, Record
from gr_framework.reports.run import write_run_report
from gr_framework.runs.audit import audit_run
from gr_framework.runs.finished import saved_logging, saved_options, saved_results, saved_stream
from gr_framework.runs.setup import Setup, encode_stream
from gr_framework.runs.tracking import Tracker
from gr_framework.scholar.scholar import Scholar
from gr_framework.training.rows import Rows


def score_replay(
    run: Path,
    data: str | list[str] | None = None,
    lpips: bool = True,
    causes: bool = True,
    unseen: str | None = None,
    device: str = "auto",
    trust_code: bool = False,
    setup: Setup | None = None,
) -> dict[str, Any]:
    """Write quality.json, add it to the report, and return it. `setup` has any objects that the run was given."""
    results, options = saved_results(run), saved_options(run)
    given = Scholar(**setup.config.scholar_arguments()).solver if setup else None
    module = given if isinstance(given, Network) else None
    load = partial(Scholar.load, run, solver=module, device=device, trust_code=trust_code)
    final = load()
    if options is None:
        raise ScholarError(f"{run} has no config.yaml to say what it was trained on")
    stream = setup.stream if setup else saved_stream(run, data)
    encoded = encode_stream(stream, final, options.cache)
    quality: dict[str, Any] = {"audit": audit_run(run, results, final, stream, encoded, unseen)}
    if final.privacy and not options.public_data:  # every score is of the training rows, and has no noise
        return quality | {"unsaved": True}
    if final.generator:
        quality |= _replay_scores(Record(run, results), options, encoded, final, load, lpips, causes)
    write_json(run / "quality.json", quality)
    write_run_report(run, results)

    if final.generator:
        with Tracker(saved_logging(run), run, {"feature_space": quality["feature_space"]}, job="quality") as tracker:
            for task, means in means_by("task", quality["rows"]).items():
                tracker.log({"task": task} | {f"quality/{name}": value for name, value in means.items()})
    return quality


def _replay_scores(
    run: Record, options: RunOptions, stream: Stream, final: Scholar, load: partial[Scholar], lpips: bool, causes: bool
) -> dict[str, Any]:
    module = load.keywords["solver"]
    first_task, tasks = run.results["first_task"], range(len(stream))
    train = _joined(real_samples(final, enumerate(map(stream.train, tasks), first_task)), "training")
    test = _joined(real_samples(final, enumerate(map(stream.test, tasks), first_task), SAMPLES), "test")
    spatial = final.encoded_spec.pixels and options.stream != "permuted"
    perceptual, status = None, "skipped" if spatial else "unavailable: the samples are not images"
    if lpips and spatial:
        try:
            perceptual, status = Perceptual(pretrained_trunk(), final.device), "VGG16"
        except ScholarError as error:
            warn(status := f"unavailable: {error}")
    judge = Judge(train, spatial, final.device, cache=options.may_expose(options.cache))
    scorer = SampleScorer(train, test, spatial, judge, perceptual)
    causes = causes and can_split(final, stream, module)

    rows = []
    when_new: dict[int, Tensor] = {}
    for entry in tqdm(run.history, "scoring tasks", leave=False, disable=None):
        scholar = load(entry["task"])
        rows += _score_task(scholar, scorer, entry, first_task)
        if causes:
            when_new |= newest_samples(scholar, final)
    floor = [{"condition": number, **scorer.floor(number)} for number in scorer.training]
    quality: dict[str, Any] = {"feature_space": judge.description, "lpips": status, "rows": rows, "floor": floor}
    if causes:
        quality["causes"] = split_distance(final, stream, scorer.training, when_new, module)
    return quality


def _score_task(scholar: Scholar, scorer: SampleScorer, entry: Json, first_task: int) -> list[dict[str, Any]]:
    """One row for each class, from the scholar as it was after this entry's task."""
    assert scholar.generator is not None
    drawn, syllabus = fixed_samples(scholar, SAMPLES), scholar.syllabus
    keeps_its_label = scholar.generator.conditional and scholar.replay.labels in ("auto", "condition")
    replayed = dict(enumerate(drawn)) if keeps_its_label else sorted_by_solver(scholar, drawn)
    samples = {number: x for number, x in replayed.items() if number in scorer.training}
    retained = defaultdict(list)
    for index, scores in enumerate(entry["scores"], first_task - 1):
        for label, score in scores.items():
            retained[syllabus.condition_of(label, index)].append({label: score})
    rows = []
    for number, together in scorer.score_together(samples).items():
        task, label, _ = syllabus.conditions[number]
        row = {"task": entry["task"], "condition": number, "class": label, "age": entry["task"] - task - 1}
        row |= {"retained": accuracy(*retained[number]), **scorer.score(number, samples[number]), **together}
        if scholar.generator.conditional:  # otherwise no latent belongs to a class
            row |= scorer.drift(number, drawn[number])
        rows.append(row)
    return rows


def _joined(real: Mapping[int, Tensor], split: str) -> Rows:
    if not real:
        raise ScholarError(f"the data has no {split} rows of this run's classes")
    return Rows.join([Rows(x, torch.full((len(x),), condition)) for condition, x in real.items()])
