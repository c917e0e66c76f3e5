"""One seed of the study, from the semantic IDs to the scores.

A stage whose output is already in the store is not run again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from klmopd_cli.pipeline.model_stages import Models
from klmopd_cli.pipeline.recording.records import lineage, model_record, shared_record
from klmopd_cli.pipeline.stages import SharedStages, Stages
from klmopd_cli.results.folder import Record
from klmopd_cli.results.schema import SHARED_STAGES
from klmopd_cli.spec.systems import JOINT_SFT
from klmopd_cli.store.stage_store import Stored
from klmopd_cli.training.arms import DISTILLING_ARMS
from klmopd_cli.training.custom_arm import CustomArm


def run_seed(
    stages: Stages,
    systems: Sequence[str],
    custom_arms: Mapping[str, CustomArm],
    with_teachers: bool,
    reached: Callable[[float], None],
) -> Iterator[Record]:
    """The records of `systems`. `reached` is told what share of a usual `ablate` is done."""
    stages.ids = stages.tokenize()
    initial = stages.pretrain()
    reached(0.2)
    teachers = stages.train_teachers(initial) if with_teachers else {}
    shared = stages.calibrate(initial, teachers) if teachers else None
    reached(0.3)
    if SHARED_STAGES in systems:
        yield shared_record(stages, initial, shared)

    students = train_students(stages, initial, shared, systems, custom_arms)
    models = {"initial": initial} | teachers | students
    models = {name: models[name] for name in systems if name in models}
    reached(0.55)

    lists, final_kl = {}, {}
    if stages.dataset.eval_set:
        lists = stages.evaluate(models)
        final_kl = stages.final_kl(students, teachers) if teachers else {}
    origin = lineage(stages, initial, shared)
    for name, model in models.items():
        version = custom_arms[name].version if name in custom_arms else None
        yield model_record(
            stages, origin, name, version, model, lists.get(name), final_kl.get(name)
        )


def train_students(
    stages: Stages,
    initial: Stored,
    shared: SharedStages | None,
    systems: Sequence[str],
    custom_arms: Mapping[str, CustomArm],
) -> Models:
    """The arms among `systems`, and `joint-sft`."""
    students = {}
    if shared:
        arms = [name for name in systems if name in DISTILLING_ARMS or name in custom_arms]
        students = stages.distill(shared, arms, custom_arms)
        if "weight-average" in systems:
            students["weight-average"] = stages.weight_average(shared)
    if JOINT_SFT in systems:
        students[JOINT_SFT] = stages.joint_sft(initial)
    return students
