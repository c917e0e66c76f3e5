"""The sections of a spec that follow the data. `None` stands for a default set by `sizing`."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from klmopd_cli.spec.base import Section

MAX_LEVELS = 16
MAX_CODEBOOK_SIZE = 8192
HELD_OUT_LOSS = "held-out loss"  # a quantity of the supervised stages' curves

Count = Annotated[int, Field(ge=1, le=10**9)]
Rate = Annotated[float, Field(gt=0)]
Rollouts = Annotated[int, Field(ge=2, le=64)]


class Budget(NamedTuple):
    steps: int
    batch_size: int
    learning_rate: float

    @property
    def requests(self) -> int:
        return self.steps * self.batch_size


class Stage(Section):
    steps: Count | None = None
    batch_size: Count | None = None
    learning_rate: Rate | None = None


class TokenizerSpec(Stage):
    levels: Annotated[int, Field(ge=2, le=MAX_LEVELS)] | None = None
    codebook_size: Annotated[int, Field(ge=2, le=MAX_CODEBOOK_SIZE)] | None = None
    embeddings: Path | None = None
    ids: Path | None = None
    text_model: Annotated[str, Field(min_length=1)] | None = None


class DistillSpec(Stage):
    rollouts: Rollouts | None = None  # for each history; one unless set


class ArmSpec(Stage):
    gamma: Rate | None = None  # trust-mopd-style
    rollouts: Rollouts | None = None  # smopd-style


class ModelSpec(Section):
    backbone: Literal["compact", "tiger", "reg4rec-style"] = "compact"
    copy_history: bool = True
    width: Annotated[int, Field(ge=4, le=8192)] | None = None
    encoder_layers: Annotated[int, Field(ge=0, le=64)] | None = None
    decoder_layers: Annotated[int, Field(ge=1, le=64)] | None = None
    heads: Annotated[int, Field(ge=1, le=128)] | None = None
    head_size: Annotated[int, Field(ge=1, le=1024)] | None = None
    feed_forward: Annotated[int, Field(ge=1, le=65536)] | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    max_history: Annotated[int, Field(ge=1, le=4096)] = 50
    max_copies: Annotated[int, Field(ge=1, le=4096)] | None = None
    suggestions: Annotated[int, Field(ge=0, le=1024)] | None = None


class TeachersSpec(Stage):
    max_passes: Rate | None = None
    model: ModelSpec | None = None  # the keys that are given here replace those of `model`


class ComputeSpec(Section):
    micro_batch: Count | None = None
    search_batch: Count | None = None


class CalibrationSpec(Section):
    requests: Count = 8192


class EvaluationSpec(Section):
    beam: Annotated[int, Field(ge=1, le=100_000)] = 50
    cutoffs: Annotated[tuple[Count, ...], Field(min_length=1)] = (10, 20)
    window: Literal["test", "validation"] = "test"
    max_requests: Count = 100_000
    exclude_seen: bool | Literal["auto"] = "auto"

    @field_validator("exclude_seen", mode="wrap")
    @classmethod
    def _one_of_three(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"give auto, true or false, not {value!r:.60}") from None

    @model_validator(mode="after")
    def _beam_covers_cutoffs(self) -> Self:
        if max(self.cutoffs) > self.beam:
            raise ValueError(
                f"the cutoff {max(self.cutoffs)} is above the beam width {self.beam}; "
                "raise evaluation.beam or lower evaluation.cutoffs"
            )
        return self
