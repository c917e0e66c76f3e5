"""The `tuning` section: what `klmopd tune` may change, and how many trials it has made."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from klmopd_cli.spec.base import Section
from klmopd_cli.spec.training import (
    ArmSpec,
    Count,
    ModelSpec,
    Rate,
    Stage,
    TeachersSpec,
    TokenizerSpec,
)

SHARED = "shared"  # the search over the stages that all arms start from
ARM_PREFIX = "arms."  # such a range serves every arm alike
TUNABLE: dict[str, type[Section]] = {
    "tokenizer": TokenizerSpec,
    "model": ModelSpec,
    "pretrain": Stage,
    "teachers": TeachersSpec,
    "arms": ArmSpec,
}
FILE_KEYS = ("tokenizer.embeddings", "tokenizer.ids")

Bound = Annotated[float, Field(ge=0, le=1e30)]
Choice = str | bool | int | float


class Range(Section):
    times: tuple[Rate, Rate] | None = None  # the value that the spec gives the key
    between: tuple[Bound, Bound] | None = None
    among: Annotated[tuple[Choice, ...], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_a_section(cls, keys: Any) -> Any:
        if not isinstance(keys, dict | Range):
            raise ValueError("write {times: [0.5, 2]}, {between: [LOW, HIGH]} or {among: [A, B]}")
        return keys

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(form is not None for _, form in self) != 1:
            raise ValueError("give one of times, between and among")
        if (ends := self.times or self.between) and ends[0] >= ends[1]:
            raise ValueError("give the low end, then a higher one")
        return self


# Only steps change a trial's cost: on average, it is under twice that of the spec's own settings.
DEFAULT_RANGES = {
    "pretrain.learning_rate": Range(times=(0.4, 2.5)),
    "pretrain.steps": Range(times=(0.5, 2)),
    "teachers.learning_rate": Range(times=(0.25, 4)),
    "teachers.steps": Range(times=(0.5, 2)),
    "arms.learning_rate": Range(times=(0.25, 4)),
    "arms.steps": Range(times=(0.5, 4)),
}


class TuningSpec(Section):
    """Nothing that is trained or scored depends on it."""

    ranges: dict[str, Range | None] = Field(default_factory=dict)  # None drops a default one
    trials: dict[str, Count] = Field(default_factory=dict)

    @field_validator("ranges", mode="before")
    @classmethod
    def _under_dotted_keys(cls, ranges: Any) -> Any:
        """`--set` nests `pretrain.steps`, and a file may too."""
        if not isinstance(ranges, dict):
            return ranges
        flat = _flattened(ranges)
        for key in flat:
            _check_tunable(key)
        return flat


def _flattened(ranges: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in ranges.items():
        is_section = key.rpartition(".")[2] in TUNABLE and isinstance(value, dict)
        flat |= _flattened(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def _check_tunable(key: str) -> None:
    section, _, name = key.partition(".")
    if section not in TUNABLE:
        raise ValueError(
            f"{key[:60]!r} cannot be tuned; give a key of {', '.join(TUNABLE)}, such as arms.steps"
        )
    names = [each for each in TUNABLE[section].model_fields if f"{section}.{each}" not in FILE_KEYS]
    if (inner := name.partition(".")[0]) in TUNABLE and inner in names:  # a section in a section
        _check_tunable(name)
    elif name not in names:
        alike = ", for all arms alike" if section == "arms" else ""
        valid = ", ".join(f"{section}.{each}" for each in names)
        raise ValueError(f"{key[:60]!r} cannot be tuned; give one of {valid}{alike}")
