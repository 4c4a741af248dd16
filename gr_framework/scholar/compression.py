"""Distilling a scholar into a smaller solver, from its own samples alone (Hinton et al. 2015)."""

import copy

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from gr_framework.components.solver import ClosedFormSolver, Solver
from gr_framework.errors import ScholarError
from gr_framework.options import Fraction, Training
from gr_framework.randomness import seeded
from gr_framework.scholar.scholar import Scholar
from gr_framework.training.augment import augment
from gr_framework.training.feeds import generated_feed
from gr_framework.training.loop import Objective, Terms, optimise
from gr_framework.training.losses import distillation
from gr_framework.training.monitor import Monitor
from gr_framework.training.rows import Rows


class Compression(Training):
    shrink: float = Field(5.0, ge=1)
    temperature: PositiveFloat = 8.0
    sharpened: Fraction = 0.75  # the share of images
    hard_weight: Fraction = 0.0
    steps: PositiveInt = 5000
    lr: PositiveFloat = 6e-3


def sharpen(x: Tensor, share: float) -> Tensor:
    """Stretch the contrast of some images and binarise as many at random.

    The teacher has seen real images, which are crisper than samples. The student must ask it about such ones.
    """
    choice, black, gain = torch.rand(3, len(x), 1, 1, 1, device=x.device)
    stretched = ((x - black / 2) * (1 + 3 * gain)).clamp(0, 1)
    return x.where(choice >= share, stretched.where(choice < share / 2, torch.bernoulli(x)))


def parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def student_of(teacher: Scholar, solver: Solver) -> Scholar:
    """The teacher with `solver`, untrained, in place of its solver and add-ons."""
    student = Scholar(
        None, solver, replay=teacher.replay, scenario=teacher.scenario, seed=teacher.seed, device=str(teacher.device)
    )
    student.privacy = teacher.privacy  # it learns from nothing but the teacher
    student.build_learners(teacher.encoded_spec)
    student.spec, student.encoder, student.classifier.syllabus = teacher.spec, teacher.encoder, teacher.syllabus
    student.generator = student.classifier.generator = copy.deepcopy(teacher.generator)
    if student.generator:
        student.generator.follow(student.classifier)
    with seeded(teacher.seed, "student head"):
        student.solver.grow(len(teacher.classes))
        student.solver.initialise()
    return student


def narrowed(teacher: Scholar, solver: Solver, shrink: float) -> Solver:
    """The widest version of `solver` with at most 1/shrink of the teacher's parameters."""
    if isinstance(teacher.solver, ClosedFormSolver):
        raise ScholarError("a closed form has no network to shrink; choose one, as in --solver mlp --mlp.hidden=64")
    if not solver.widths:
        if solver.config == teacher.solver.config:
            raise ScholarError("this solver has no widths to shrink; choose a smaller one, as in --solver mlp")
        return solver
    options = dict(solver.config)
    for percent in range(100, 0, -1):
        widths = {name: (torch.tensor(options[name]) * percent // 100).clamp(min=1).tolist() for name in solver.widths}
        candidate = type(solver)(**options | widths)
        with torch.device("meta"):
            candidate.set_up(teacher.encoded_spec)
            candidate.grow(len(teacher.classes))
        if parameter_count(candidate) * shrink <= parameter_count(teacher.solver):
            return type(solver)(**options | widths)
    raise ScholarError(f"this solver cannot be made {shrink:g} times smaller; set its size with --solver.OPTION")


def compress(teacher: Scholar, solver: Solver, settings: Compression, monitor: Monitor | None = None) -> Scholar:
    if teacher.generator is None:
        raise ScholarError("distillation learns from generated samples, and this scholar has no generator")
    if isinstance(solver, ClosedFormSolver) or settings.epochs:
        raise ScholarError("distillation takes gradient steps on samples, so it needs a network and steps, not epochs")
    student, syllabus, conditional = student_of(teacher, solver), teacher.syllabus, teacher.generator.conditional
    feed = generated_feed(
        teacher.generator.draw, syllabus.mass, settings.batch_size, (teacher.seed, "distill"), teacher.device
    )

    def loss(rows: Rows) -> Terms:
        x = sharpen(rows.x, settings.sharpened) if teacher.encoded_spec.pixels else rows.x
        x, tasks = augment(x, solver.config), syllabus.task_of[rows.conditions]
        logits = student.classifier.decide(student.classifier(x, tasks), tasks)
        targets = teacher.classifier.scores(x, tasks)
        terms = {"soft": (1 - settings.hard_weight) * distillation(logits, targets, settings.temperature).mean()}
        if settings.hard_weight:
            labels = syllabus.output_of[rows.conditions] if conditional else targets.argmax(1)
            terms["hard"] = settings.hard_weight * nn.functional.cross_entropy(logits, labels)
        return terms

    objectives = [Objective(student.solver, feed, loss, groups=student.solver.parameter_groups())]
    optimise("distillation", syllabus.tasks - 1, teacher.seed, settings, objectives, monitor or Monitor())
    return student
