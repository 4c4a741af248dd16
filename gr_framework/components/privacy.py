"""A privacy guarantee: its settings, its wording, and the components that can keep it."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from gr_framework import registry
from gr_framework.components.classifier import Classifier
from gr_framework.components.encoder import Encoder
from gr_framework.components.joined import members_of
from gr_framework.components.raw import Raw
from gr_framework.console import some
from gr_framework.data.labels import Label
from gr_framework.errors import ScholarError
from gr_framework.options import Listed, Options

Epsilon = Annotated[float, Field(ge=0.01, le=100)]
Delta = Annotated[float, Field(ge=1e-12, le=1e-3)]
DELTA = 1e-5
NOT_COVERED = (
    "class names, and which task has which",
    "the rows' format, and the settings and paths",
    "test rows and their scores",
    "time and memory used, what is printed to the terminal, and features kept by --cache",
    "a row that is given again in a later update or a merge, or as an altered copy",
    "any other run on the same rows",
)


class Privacy(Options):
    """(epsilon, delta)-differential privacy for each training row. `bounds` are the least and greatest input value."""

    epsilon: Epsilon
    delta: Delta = DELTA
    bounds: Listed[float] = ()

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.bounds and (len(self.bounds) != 2 or self.bounds[0] >= self.bounds[1]):
            raise ValueError("bounds are the least and the greatest value that an input may hold, as in --bounds=-1,1")
        return self

    @property
    def statement(self) -> str:
        guarantee = f"(epsilon {self.epsilon:g}, delta {self.delta:g})-differentially private"
        return f"The model is {guarantee} for each training row. Not covered: {'; '.join(NOT_COVERED)}."

    @property
    def results(self) -> dict[str, Any]:
        return {"epsilon": self.epsilon, "delta": self.delta, "privacy": self.statement}


def private_form(generator: type) -> str | None:
    """The generator that takes this one's place under a guarantee. A subclass learns in its own way, so has none."""
    return vars(generator).get("private_form")


def check_private(classifier: Classifier, encoder: Encoder) -> None:
    """Refuse components that need the real rows, which under a guarantee they are never given."""
    generator = classifier.generator
    if not (encoder.public or isinstance(encoder, Raw)):  # which is given the bounds
        name = registry.name_of("encoder", next(member for member in members_of(encoder) if not member.public))
        raise ScholarError(f"the encoder {name} would be fitted to the private rows; use --encoder timm or none")
    if classifier.addons:
        name = registry.name_of("addon", classifier.addons[0])
        raise ScholarError(f"{name} works on real rows, which would break the privacy guarantee; leave out --addons")
    if not classifier.takes_release:
        who = (
            f"the generator {registry.name_of('generator', generator)}" if generator else "with no generator, a solver"
        )
        raise ScholarError(f"{who} learns from real rows, which would break the guarantee; use --generator mixture")


def check_continued(before: Privacy | None, after: Privacy | None) -> None:
    """Tasks have different rows, so a scholar's guarantee is the weakest of its tasks'."""
    if after and not before:
        raise ScholarError("the earlier run had no privacy guarantee, and none can be added now; train without --from")
    if before and after and (after.epsilon < before.epsilon or after.delta < before.delta):
        spent = f"epsilon {before.epsilon:g} and delta {before.delta:g}"
        raise ScholarError(f"the earlier run has spent {spent}, so the whole can't have less; leave them out")
    if before and after and before.bounds != after.bounds:
        raise ScholarError("--from cannot change the bounds; leave them out")


def merged_guarantee(first: Privacy | None, second: Privacy | None) -> Privacy | None:
    if not (first and second):
        if first or second:
            raise ScholarError("only one of these scholars has a privacy guarantee; train both with --epsilon")
        return None
    if first.bounds != second.bounds:
        raise ScholarError("these scholars differ in their --bounds; train both with the same")
    weakest = {"epsilon": max(first.epsilon, second.epsilon), "delta": max(first.delta, second.delta)}
    return first.model_copy(update=weakest)


def require_new_classes(labels: Iterable[Label], known: Iterable[Label]) -> None:
    if again := sorted(set(map(str, labels)) & set(map(str, known))):
        raise ScholarError(
            f"{some(again)}: learned before, and a private scholar keeps no record to tell if a row comes again, which "
            "would break its guarantee; if none does, pass --new-rows (in Python, new_rows=True)"
        )
