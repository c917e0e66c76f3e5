"""A whole spec, and the names that it may hold."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from klmopd_cli.spec.base import Section
from klmopd_cli.spec.data import DataSpec, Objective
from klmopd_cli.spec.presets import PRESETS, SIMULATED_OBJECTIVES
from klmopd_cli.spec.systems import ARMS, JOINT_SFT
from klmopd_cli.spec.training import (
    ArmSpec,
    CalibrationSpec,
    ComputeSpec,
    DistillSpec,
    EvaluationSpec,
    ModelSpec,
    Stage,
    TeachersSpec,
    TokenizerSpec,
)
from klmopd_cli.spec.tuning import TuningSpec

MAX_NAME_BYTES = 120
MAX_OBJECTIVES = 32
FINAL_SUFFIX = "+final"


def is_experiment_name(name: str) -> bool:
    """`+` and `=` show overrides. They cannot come first, where a spreadsheet sees a formula."""
    return bool(
        re.fullmatch(r"[^\W_]([\w.+=-]*[\w+=-])?", name)
        and len(name.encode()) <= MAX_NAME_BYTES
        and not re.fullmatch(r"reference|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name.lower())
    )


def is_objective_name(name: str) -> bool:
    return bool(re.fullmatch(r"[^\W_][\w-]{0,39}", name)) and name.lower() != "joint"


def safe_name(text: str) -> str:
    """The nearest experiment name to a file's stem."""
    name = re.sub(r"[^\w.+=-]+", "-", text).encode()[:60].decode(errors="ignore").strip("_.+=-")
    return name if is_experiment_name(name) else f"experiment-{name}".rstrip("-")


class Spec(Section):
    name: str
    seeds: Annotated[int, Field(ge=1, le=1000)] = 1
    data: DataSpec
    objectives: dict[str, Objective]
    tokenizer: TokenizerSpec = TokenizerSpec()
    model: ModelSpec = ModelSpec()
    pretrain: Stage = Stage()
    teachers: TeachersSpec = TeachersSpec()
    calibration: CalibrationSpec = CalibrationSpec()
    distill: DistillSpec = DistillSpec()
    refresh: Stage = Stage()
    arms: dict[str, ArmSpec] = Field(default_factory=dict)
    evaluation: EvaluationSpec = EvaluationSpec()
    compute: ComputeSpec = ComputeSpec()
    tuning: TuningSpec = TuningSpec()

    @model_validator(mode="before")
    @classmethod
    def _with_default_objectives(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and "objectives" not in keys:
            objectives = default_objectives(keys.get("data"))
            return keys | {"objectives": objectives} if objectives else keys
        return keys

    @field_validator("name")
    @classmethod
    def _safe_name(cls, name: str) -> str:
        if not is_experiment_name(name):
            raise ValueError(
                f"{name[:60]!r} cannot name an experiment; use up to {MAX_NAME_BYTES} letters, "
                "digits, '-', '_' and '.', starting with a letter or digit, and not 'reference'"
            )
        return name

    @field_validator("objectives")
    @classmethod
    def _named_objectives(cls, objectives: dict[str, Objective]) -> dict[str, Objective]:
        if not 1 <= len(objectives) <= MAX_OBJECTIVES:
            raise ValueError(f"give one or more (at most {MAX_OBJECTIVES}), not {len(objectives)}")
        for name in objectives:
            if not is_objective_name(name):
                raise ValueError(
                    f"{name[:60]!r} cannot name an objective; use up to 40 letters, digits, "
                    "'-' and '_', starting with a letter or digit, and not 'joint'"
                )
        if len({name.lower() for name in objectives}) < len(objectives):
            raise ValueError("two names differ only in case; rename one")
        return dict(sorted(objectives.items()))

    @field_validator("arms")
    @classmethod
    def _known_arms(cls, arms: dict[str, ArmSpec]) -> dict[str, ArmSpec]:
        known = (*ARMS, JOINT_SFT)
        for name in arms:
            if name not in known and not re.fullmatch(r".+\.py:\w+", name):
                raise ValueError(f"no arm {name!r}; give {', '.join(known)} or file.py:function")
        return dict(sorted(arms.items()))

    @model_validator(mode="after")
    def _objectives_keep_their_events(self) -> Self:
        for name, objective in self.objectives.items():
            if ignored := sorted({*objective.events} & {*self.data.ignore_events}):
                raise ValueError(
                    f"objectives.{name} selects the event {ignored[0]!r}, which data.ignore_events "
                    "leaves out; set data.ignore_events without it"
                )
        return self


def experiment_name(spec: Spec, final: bool) -> str:
    return spec.name + FINAL_SUFFIX if final else spec.name


def default_objectives(data: Any) -> dict[str, Any]:
    """What a preset or the simulator supplies to a spec that lists no objectives."""
    keys = dict(data) if isinstance(data, dict | DataSpec) else {}
    if keys.get("simulate") is not None:
        return SIMULATED_OBJECTIVES
    return PRESETS.get(str(keys.get("preset")), {}).get("objectives", {})
