"""Fills in every default that depends on the log's size, or on another setting."""

import math
from typing import Any, NamedTuple, TypeVar

from klmopd_cli.errors import InputError
from klmopd_cli.spec.base import Section
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.resolved import (
    ResolvedArm,
    ResolvedDistill,
    ResolvedEvaluation,
    ResolvedModel,
    ResolvedSpec,
    ResolvedStage,
    ResolvedTeachers,
    ResolvedTokenizer,
)
from klmopd_cli.spec.systems import JOINT_SFT
from klmopd_cli.spec.training import (
    MAX_CODEBOOK_SIZE,
    MAX_LEVELS,
    ArmSpec,
    Budget,
    EvaluationSpec,
    ModelSpec,
    TokenizerSpec,
)

S = TypeVar("S", bound=Section)

COMPACT = {"width": 64, "encoder_layers": 2, "decoder_layers": 2, "heads": 4, "dropout": 0.0}
TIGER = {"width": 128, "encoder_layers": 4, "decoder_layers": 4, "heads": 6, "dropout": 0.1}
TIGER_HEAD_SIZE = 64  # as published, though 6 heads of it exceed the width
POINTER = {"max_copies": 256, "suggestions": 48}
# Where suggestions must fill a whole list, or must hold similar items beside the co-visited ones.
WIDE_POINTER = POINTER | {"suggestions": 96}
ARM_EXTRAS: dict[str, dict[str, Any]] = {
    "trust-mopd-style": {"gamma": 2.0},
    "smopd-style": {"rollouts": 4},
}
ROOM = 4  # IDs per item, so that few items are pushed off their nearest code
USUAL_ROWS = 100_000
MAX_PASSES = 6
TEACHER_PASSES = 3.0
SMALL_BATCH = 64
MIN_STEPS = 20
TUNED_WIDTH = 64  # the learning rates below suit it, and wider models need smaller ones
TIGER_LR_SCALE = 0.4  # T5's layers train less steadily than `compact`'s
PLAIN_DISTILL_LR_SCALE = 2.5  # with no pointer, `compact` has further to go to its teachers
RARE_REPEATS = 0.01  # below this share of the rows, a seen item is a wasted slot in a list
USUAL_CODEBOOK_SIZE, MIN_LEVELS = 32, 3  # a small codebook keeps each token's softmax cheap


class Plan(NamedTuple):
    """A stage takes `seen * (rows / USUAL_ROWS) ** growth`: a larger log gets fewer passes."""

    seen: int
    growth: float
    batch_size: int
    doubles_from: int  # the batch is twice as large once the stage takes this many
    learning_rate: float


TWO_TOWER = Plan(160_000, 0.7, 512, 1_000_000, 5e-3)
PRETRAIN = Plan(220_000, 0.85, 512, 250_000, 6e-3)
TEACHERS = Plan(130_000, 0.7, 512, 150_000, 2e-3)
DISTILL = Plan(60_000, 0.85, 256, 32_000, 2e-3)


class Sizes(NamedTuple):
    """Counts from before the test window. Rows and requests are those with a history."""

    catalogue: int
    pretraining_rows: int
    middle_rows: int
    middle_requests: int
    objective_rows: tuple[int, ...] = ()  # in the middle window
    supplied_ids: tuple[int, int] | None = None  # levels and codebook size of `tokenizer.ids`
    repeat_share: float = 1.0  # of all rows, those whose user had the item strictly earlier


def resolve(spec: Spec, sizes: Sizes) -> ResolvedSpec:
    """Resolving a resolved spec changes nothing."""
    for name in spec.arms:
        _check_arm(name, spec.arms[name])
    if not (spec.data.items and (spec.data.items.text or spec.data.is_simulated)):
        _refuse_set(spec.tokenizer, "tokenizer", ["text_model"], "data.items names no text")
    has_rare_repeats = sizes.repeat_share < RARE_REPEATS
    pointer = WIDE_POINTER if has_rare_repeats or spec.data.items else POINTER
    model = _model(spec.model, pointer)
    # A rare objective's teacher would learn its few rows by heart. Steps that were asked for stand.
    teachers = _filled(spec.teachers, {} if spec.teachers.steps else {"max_passes": TEACHER_PASSES})
    own_model = teachers_model(spec, pointer)
    rate, teachers_rate = _lr_scale(model), _lr_scale(own_model or model)
    teachers = _stage(teachers, TEACHERS, sizes.middle_rows, teachers_rate)
    is_plain = model.backbone == "compact" and not model.copy_history
    distill_rate = rate * PLAIN_DISTILL_LR_SCALE if is_plain else rate
    sections: dict[str, Any] = {
        "tokenizer": ResolvedTokenizer(**dict(_tokenizer(spec.tokenizer, sizes))),
        "model": model,
        "pretrain": ResolvedStage(
            **dict(_stage(spec.pretrain, PRETRAIN, sizes.pretraining_rows, rate))
        ),
        "teachers": ResolvedTeachers.model_validate(dict(teachers, model=own_model)),
        "distill": ResolvedDistill(
            **dict(_stage(spec.distill, DISTILL, sizes.middle_rows, distill_rate))
        ),
        "evaluation": _evaluation(spec.evaluation, has_rare_repeats),
    }
    return ResolvedSpec.model_construct(**dict(spec) | sections)


def teachers_model(spec: Spec, pointer: dict[str, int] = POINTER) -> ResolvedModel | None:
    """`teachers.model` over `model`, or None if that is the student's model."""
    if spec.teachers.model is None:
        return None
    if len(spec.objectives) == 1:
        _refuse_set(spec.teachers, "teachers", ["model"], "one objective needs no teachers")
    own = spec.teachers.model.model_dump(exclude_unset=True)
    copies = own.get("copy_history", spec.model.copy_history)
    inherited = spec.model.model_dump(exclude=set() if copies else {*POINTER})
    model = _model(ModelSpec(**inherited | own), pointer, "teachers.model")
    return None if model == _model(spec.model, pointer) else model


def teachers_side(spec: ResolvedSpec) -> ResolvedSpec:
    """`spec`, with the model that the teachers have, and the pretraining that they get."""
    model = spec.teachers.model or spec.model
    rate = _converted(spec.pretrain.learning_rate, spec.model, model)
    pretrain = spec.pretrain.model_copy(update={"learning_rate": rate})
    return spec.model_copy(update={"model": model, "pretrain": pretrain})


def with_defaults_of(spec: Spec, resolved: ResolvedSpec) -> Spec:
    """`spec`, with the sizes, budgets and filter that it leaves open taken from `resolved`."""
    stages = ("model", "pretrain", "teachers", "distill")
    filled = {name: _filled(getattr(spec, name), dict(getattr(resolved, name))) for name in stages}
    own_model = spec.teachers.model
    if own_model and resolved.teachers.model:
        own_model = resolved.teachers.model.model_copy(
            update=own_model.model_dump(exclude_unset=True)
        )
    filled["teachers"] = filled["teachers"].model_copy(update={"model": own_model})
    evaluation = _evaluation(spec.evaluation, resolved.evaluation.exclude_seen)
    return spec.model_copy(update=filled | {"evaluation": evaluation})


def teacher_budget(spec: ResolvedSpec, rows: int) -> Budget:
    """For an objective with so many rows in the middle window."""
    budget, passes = spec.teachers.budget, spec.teachers.max_passes
    if not passes or budget.requests <= passes * rows:
        return budget
    # Smaller batches first: few rows teach more in many small steps, each gentler for its noise.
    batch_size = min(max(int(passes * rows / budget.steps), SMALL_BATCH), budget.batch_size)
    steps = min(math.ceil(passes * rows / batch_size), budget.steps)
    return Budget(steps, batch_size, budget.learning_rate * (batch_size / budget.batch_size) ** 0.5)


def arm_settings(spec: ResolvedSpec, arm: str) -> ResolvedArm:
    """An arm's own settings over those of `distill`."""
    defaults = dict(spec.distill) | ARM_EXTRAS.get(arm, {})
    return ResolvedArm(**dict(_filled(spec.arms.get(arm, ArmSpec()), defaults)))


def joint_sft_budget(spec: ResolvedSpec, objective_rows: tuple[int, ...]) -> Budget:
    """What an arm costs: the rows of all teachers, and its own. The rate suits real rows."""
    own, arm = spec.arms.get(JOINT_SFT, ArmSpec()), spec.distill.budget
    rows = arm.requests + sum(teacher_budget(spec, each).requests for each in objective_rows)
    if spec.teachers.model:
        rows += spec.pretrain.budget.requests
    batch_size = own.batch_size or arm.batch_size
    steps = own.steps or math.ceil(rows / batch_size)
    return Budget(steps, batch_size, own.learning_rate or fine_tuning_rate(spec))


def fine_tuning_rate(spec: ResolvedSpec) -> float:
    """The teachers' learning rate, for the student's model."""
    return _converted(spec.teachers.learning_rate, spec.teachers.model or spec.model, spec.model)


def _lr_scale(model: ResolvedModel) -> float:
    return min(1.0, TUNED_WIDTH / model.width) * (
        TIGER_LR_SCALE if model.backbone == "tiger" else 1
    )


def _converted(rate: float, source: ResolvedModel, target: ResolvedModel) -> float:
    """A learning rate that suits one model, for another."""
    ratio = _lr_scale(target) / _lr_scale(source)
    return rate if ratio == 1 else float(f"{rate * ratio:.2g}")


def _evaluation(evaluation: EvaluationSpec, if_auto: bool) -> ResolvedEvaluation:
    exclude_seen = if_auto if evaluation.exclude_seen == "auto" else evaluation.exclude_seen
    return ResolvedEvaluation.model_validate(dict(evaluation) | {"exclude_seen": exclude_seen})


def _filled(section: S, defaults: dict[str, Any]) -> S:
    unset = {key: value for key, value in defaults.items() if getattr(section, key) is None}
    return section.model_copy(update=unset)


def _stage(stage: S, plan: Plan, rows: int, lr_scale: float = 1.0) -> S:
    seen = min(plan.seen * (rows / USUAL_ROWS) ** plan.growth, MAX_PASSES * rows)
    # Large batches run faster, but a short stage needs its steps more.
    usual = plan.batch_size * (2 if seen >= plan.doubles_from else 1)
    batch_size = dict(stage)["batch_size"] or min(usual, max(rows // 8, 16))
    steps = max(round(seen / batch_size), MIN_STEPS)
    rate = float(f"{plan.learning_rate * lr_scale:.2g}")
    return _filled(stage, Budget(steps, batch_size, rate)._asdict())


def _model(model: ModelSpec, pointer: dict[str, int], place: str = "model") -> ResolvedModel:
    if not model.copy_history:
        _refuse_set(model, place, [*POINTER], f"{place}.copy_history is false")
    is_tiger = model.backbone == "tiger"
    usual: dict[str, Any] = TIGER if is_tiger else COMPACT
    width, heads = model.width or usual["width"], model.heads or usual["heads"]
    is_published = is_tiger and model.width is None
    derived = {
        "head_size": TIGER_HEAD_SIZE if is_published else max(width // heads, 1),
        "feed_forward": width * (8 if is_tiger else 2),
    }
    if model.copy_history:
        derived |= pointer
    return ResolvedModel(**dict(_filled(model, usual | derived)))


def _tokenizer(tokenizer: TokenizerSpec, sizes: Sizes) -> TokenizerSpec:
    if tokenizer.ids:
        _refuse_set(tokenizer, "tokenizer", ["embeddings"], "tokenizer.ids gives the IDs")
    if tokenizer.ids or tokenizer.embeddings:
        _refuse_set(tokenizer, "tokenizer", [*Budget._fields], "no two-tower model is trained")
    else:
        rows = sizes.pretraining_rows + sizes.middle_rows
        tokenizer = _stage(tokenizer, TWO_TOWER, rows)

    items, levels, size = sizes.catalogue, tokenizer.levels, tokenizer.codebook_size
    if sizes.supplied_ids:
        if (levels or sizes.supplied_ids[0], size or sizes.supplied_ids[1]) != sizes.supplied_ids:
            raise InputError(
                "tokenizer.ids needs {} levels and a codebook of {}; remove tokenizer.levels and "
                "tokenizer.codebook_size".format(*sizes.supplied_ids)
            )
        levels, size = sizes.supplied_ids
    elif levels is None:
        size = size or USUAL_CODEBOOK_SIZE
        levels = min(max(_levels_for(items * ROOM, size), MIN_LEVELS), MAX_LEVELS)
    elif size is None:
        size = min(max(_size_for(items * ROOM, levels), USUAL_CODEBOOK_SIZE), MAX_CODEBOOK_SIZE)
    if size**levels < items:
        raise InputError(
            f"the catalogue has {items:,} items, but {levels} levels of {size} codes make only "
            f"{size**levels:,} IDs; set tokenizer.levels to {_levels_for(items, size)} or "
            f"tokenizer.codebook_size to {_size_for(items, levels)}"
        )
    return tokenizer.model_copy(update={"levels": levels, "codebook_size": size})


def _levels_for(ids: int, size: int) -> int:
    return next(levels for levels in range(1, 64) if size**levels >= ids)


def _size_for(ids: int, levels: int) -> int:
    size = math.floor(ids ** (1 / levels))
    return size if size**levels >= ids else size + 1


def _check_arm(name: str, settings: ArmSpec) -> None:
    if name == "weight-average":
        _refuse_set(settings, f"arms.{name}", [*ArmSpec.model_fields], "that arm does not train")
    for owner, extras in ARM_EXTRAS.items():
        if owner != name:
            _refuse_set(settings, f"arms.{name}", [*extras], f"only {owner} uses it")


def _refuse_set(section: Section, place: str, keys: list[str], reason: str) -> None:
    for key in keys:
        if getattr(section, key) is not None:
            raise InputError(f"{place}.{key} would have no effect, as {reason}; remove it")
