"""What a trial trains and scores: its own system, and nothing beside it."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from klmopd_cli.pipeline.run_seed import train_students
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.spec.tuning import SHARED
from klmopd_cli.store.stage_store import Stored
from klmopd_cli.training.custom_arm import CustomArm


def run_trials(
    stages: Stages,
    systems: Sequence[str],
    custom_arms: Mapping[str, CustomArm],
    used: dict[str, list[Stored]],
) -> dict[str, float]:
    """The value of `SHARED`, or of each of some arms and `joint-sft`, under the spec of `stages`.

    `used` gets the stage outputs by system as they are made, so that a failed trial has them too.
    """
    used[SHARED] += [stages.statistics, stages.ids]
    initial = stages.pretrain()
    used[SHARED].append(initial)
    if len(stages.objectives) == 1:
        models = dict.fromkeys(systems, stages.joint_sft(initial))
    else:
        if start := stages.teachers_pretraining():
            used[SHARED] += [stages.teaching.statistics, start]
        teachers = stages.train_teachers(initial)
        used[SHARED] += teachers.values()
        if SHARED in systems:
            lists = stages.evaluate(teachers)
            used[SHARED] += lists.values()
            pairs = zip(lists.values(), stages.objectives, strict=True)
            return {SHARED: fmean(_recall(stages, own, objective) for own, objective in pairs)}
        shared = stages.calibrate(initial, teachers)
        used[SHARED].append(shared.discrepancies)
        models = train_students(stages, initial, shared, systems, custom_arms)
    lists = stages.evaluate(models)
    for system in systems:
        used[system] += [models[system], lists[system]]
    return {system: _recall(stages, lists[system], "joint") for system in systems}


def _recall(stages: Stages, lists: Stored, objective: str) -> float:
    """At the largest cutoff, as `metrics.csv` would have it."""
    wanted = [objective, "recall", max(stages.spec.evaluation.cutoffs)]
    rows = stages.dataset.scorer.tables("", lists.arrays["lists"])["metrics"]
    return next(value for _, *measure, value in rows if measure == wanted)
