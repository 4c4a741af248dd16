"""`scholar distill`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gr_framework import registry
from gr_framework.console import percent, say, warn
from gr_framework.errors import ScholarError, unknown
from gr_framework.evaluation.accuracy import accuracy, class_scores, confusion
from gr_framework.files import write_json
from gr_framework.runs.finished import saved_options, saved_stream
from gr_framework.runs.recorder import Progress
from gr_framework.runs.setup import encode_stream
from gr_framework.scholar.compression import Compression, compress, narrowed, parameter_count
from gr_framework.scholar.scholar import Scholar


def distill_run(teacher: Scholar, run: Path, out: Path, solver: str | None, flags: Mapping[str, Any]) -> None:
    if out.is_file() or any(out.glob("*")):
        raise ScholarError(f"{out} is not empty; choose another --out")
    name = solver or registry.name_of("solver", teacher.solver)
    kind = registry.find("solver", name)
    options: dict[str, dict[str, Any]] = {"distill": {}, "solver": {}}
    for key, value in flags.items():
        section, _, option = key.rpartition(".")
        section = "solver" if section == registry.section_of(name) else section
        if section not in options:
            raise unknown("section", section, options)
        options[section][option] = value
    settings = Compression.parse(options["distill"], "distill")
    student_solver = kind(
        **(dict(teacher.solver.config) if isinstance(teacher.solver, kind) else {}) | options["solver"]
    )
    if not options["solver"].keys() & set(kind.widths):
        student_solver = narrowed(teacher, student_solver, settings.shrink)
    student = compress(teacher, student_solver, settings, Progress(""))
    student.save(out)

    sizes = [parameter_count(scholar.solver) for scholar in (teacher, student)]
    before, after = _accuracies(run, teacher, student)
    results = {
        "final_accuracy": after,
        "teacher_accuracy": before,
        "parameters": sizes[1],
        "teacher_parameters": sizes[0],
        "stored_real_samples": student.stored_real_samples,
        "classes": student.classes,
        "distill": settings.model_dump(mode="json"),
    }
    write_json(out / "results.json", results)
    say(f"The solver went from {sizes[0]:,} to {sizes[1]:,} parameters, {sizes[0] / sizes[1]:.1f} times smaller.")
    say(f"Accuracy on the run's test data went from {percent(before)} to {percent(after)}. Saved in {out}")


def _accuracies(run: Path, *scholars: Scholar) -> list[float | None]:
    """The real data only score the student, and they may be gone."""
    try:
        options = saved_options(run)
        stream = encode_stream(saved_stream(run), scholars[0], options.cache if options else None)
    except ScholarError as error:
        warn(f"the student was not scored: {error}")
        return [None] * len(scholars)
    first = scholars[0].syllabus.tasks - len(stream) + 1
    return [
        accuracy(*(class_scores(confusion(scholar, stream.test(task), first + task)) for task in range(len(stream))))
        for scholar in scholars
    ]
