"""`scholar distill`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gr_framework import registry
from gr_framework.console import percent, say, warn
from gr_framework.errors import ScholarError, unknown
from gr_framework.evaluation.accuracy import accuracy
from gr_framework.files import write_atomically, write_json
from gr_framework.runs.evaluator import score_tasks
from gr_framework.runs.finished import LEDGER, saved_options, saved_results, saved_stream
from gr_framework.runs.recorder import Progress
from gr_framework.runs.setup import encode_stream
from gr_framework.runs.survey import overlap_warnings
from gr_framework.scholar.checkpoint import saved_tasks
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
    if (run / LEDGER).exists():  # the student knows what its teacher learned
        write_atomically(out / LEDGER, (run / LEDGER).read_bytes())

    sizes = [parameter_count(scholar.solver) for scholar in (teacher, student)]
    before, after, scored_on = _accuracies(run, teacher, student)
    results = {
        **(student.privacy.results if student.privacy else {}),
        "final_accuracy": after,
        "teacher_accuracy": before,
        "scenario": teacher.scenario,
        "scored_on": scored_on,
        "parameters": sizes[1],
        "teacher_parameters": sizes[0],
        "stored_real_samples": student.stored_real_samples,
        "classes": student.classes,
        "distill": settings.model_dump(mode="json"),
    }
    write_json(out / "results.json", results)
    say(f"The solver went from {sizes[0]:,} to {sizes[1]:,} parameters, {sizes[0] / sizes[1]:.1f} times smaller.")
    if scored_on:
        scope = f"{teacher.scenario}-IL, over all the run's {scored_on} rows"
        say(f"Accuracy went from {percent(before)} to {percent(after)} ({scope}).")
    say(f"Saved in {out}")


def _accuracies(run: Path, teacher: Scholar, student: Scholar) -> tuple[float | None, float | None, str | None]:
    """Both accuracies, and the split. The real data only score the student, and they may be gone."""
    try:
        options, stream = saved_options(run), saved_stream(run)
        if stream.scored_on == "held-out" and teacher.closed_form and saved_results(run).get("hold_out_learned"):
            raise ScholarError("the teacher learned its hold-out too; give `scholar evaluate` other data")
        stream = encode_stream(stream, teacher, options.cache if options else None)
    except ScholarError as error:
        warn(f"the student was not scored: {error}")
        return None, None, None
    for warning in overlap_warnings(stream):
        warn(warning)
    numbers = range(saved_tasks(run)[0], teacher.syllabus.tasks + 1)
    before, after = (
        accuracy(*score_tasks(scholar, zip(numbers, map(stream.test, range(len(stream))), strict=False))["scores"])
        for scholar in (teacher, student)
    )
    return before, after, stream.scored_on
