"""Typed options. Every component owns a subclass of `Options`."""

from collections.abc import Mapping
from types import NoneType
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gr_framework.errors import ScholarError, unknown

T = TypeVar("T")

REPORT_EVERY = 50  # steps between snapshots, and between reads of the losses, which make the host wait for a GPU


def split_commas(value: Any) -> Any:
    """Read `400,400` and `[400, 400]` as lists, and a lone number as a list of one."""
    if isinstance(value, str):
        items = [item.strip(" '\"") for item in value.strip("[]()").split(",")]
        return [item for item in items if item and item.lower() not in ("none", "null")]
    return [value] if isinstance(value, int | float) else value


Listed = Annotated[tuple[T, ...], BeforeValidator(split_commas)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Ratio = Fraction | Literal["tasks", "classes"]
Scenario = Literal["class", "domain", "task"]


class Options(BaseModel):
    """Immutable, validated settings that accept the strings a command line gives."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _read_none(cls, value: Any, info: ValidationInfo) -> Any:
        optional = NoneType in get_args(cls.model_fields[str(info.field_name)].annotation)
        spelled_none = isinstance(value, str) and value.lower() in ("none", "null", "~", "")
        return None if optional and spelled_none else value

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Validate `values`, or raise a one-line error that names the option."""
        prefix = f"{section}." if section else ""
        for key in values:
            if key not in cls.model_fields:
                raise unknown("option", prefix + key, (prefix + name for name in cls.model_fields))
        try:
            return cls(**values)
        except ValidationError as error:
            problems = error.errors()
            where = problems[0]["loc"][:1]
            reasons = [p["msg"].removeprefix("Value error, ") for p in problems if p["loc"][:1] == where]
            subject = f"{prefix}{where[0]}={values.get(str(where[0]))}" if where else section
            reason = ", or ".join(text[0].lower() + text[1:] for text in dict.fromkeys(reasons))
            raise ScholarError(f"{subject}: {reason}" if subject else reason) from None


class Training(Options):
    """How one network is optimised on one task."""

    steps: PositiveInt = 500
    first_steps: PositiveInt | None = None
    epochs: PositiveInt | None = None  # passes over the task's real rows, in place of both
    batch_size: Annotated[int, Field(ge=2)] = 128
    lr: PositiveFloat = 1e-3
    first_lr: PositiveFloat | None = None
    schedule: Literal["constant", "cosine", "steps"] = "cosine"
    milestones: Listed[Fraction] = (0.6, 0.8)
    milestone_factor: Fraction = 0.1
    optimiser: Literal["adam", "sgd"] = "adam"
    momentum: BelowOne = 0.9
    beta2: BelowOne = 0.999
    weight_decay: NonNegativeFloat = 0.0
    average: BelowOne = 0.0
    mixed_precision: bool = False

    def for_task(self, task: int) -> Self:
        """These settings, with the `first_` overrides applied on the first task."""
        first = {"steps": self.first_steps or self.steps, "lr": self.first_lr or self.lr}
        return self.model_copy(update=first) if task == 0 else self

    def lasting(self, steps: int) -> Self:
        """These settings, with this many steps on any task."""
        return self.model_copy(update={"steps": steps, "first_steps": None})


class Replay(Options):
    """What a solver batch holds. docs/replay.md explains each setting."""

    share: Ratio = "classes"
    weight: Ratio | None = None
    on_top: bool = False
    labels: Literal["auto", "hard", "soft", "condition"] = "auto"
    temperature: PositiveFloat = 2.0
    pool: PositiveInt | None = None
    refresh: PositiveInt | None = None
    symmetry: Fraction = 0.0
    exemplars: Literal["replay", "merge"] = "replay"
    candidates: PositiveInt = 1
    steer: NonNegativeFloat = 0.0

    @property
    def guided(self) -> bool:
        return self.candidates > 1 or self.steer > 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.on_top and self.share == 1:
            raise ValueError("share=1 leaves no new rows to put replay on top of; set on_top=false")
        if self.share in (0, 1) and self.weight not in (None, self.share):
            raise ValueError(f"weight={self.weight} weighs rows that share={self.share} leaves out; set weight=none")
        if self.guided and self.refresh and REPORT_EVERY % self.refresh:  # or a run could not resume exactly
            raise ValueError(f"guided samples are redrawn at each snapshot; set refresh to a divisor of {REPORT_EVERY}")
        return self
