"""One seed of the study, from the semantic IDs to the scores.

A stage whose output is already in the store is not run again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from klmopd_cli.pipeline.recording.records import model_record, shared_record
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.results.folder import Record
from klmopd_cli.results.schema import SHARED_STAGES
from klmopd_cli.spec.systems import JOINT_SFT, is_student
from klmopd_cli.training.arms import DISTILLING_ARMS
from klmopd_cli.training.custom_arm import CustomArm


def run_seed(
    stages: Stages,
    systems: Sequence[str],
    custom_arms: Mapping[str, CustomArm],
    reached: Callable[[float], None],
) -> Iterator[Record]:
    """The records of `systems`. `reached` is told what share of a usual `ablate` is done."""
    stages.ids = stages.tokenize()
    initial = stages.pretrain()
    reached(0.2)
    teachers = stages.train_teachers(initial)
    shared = stages.calibrate(initial, teachers)
    reached(0.3)
    if SHARED_STAGES in systems:
        yield shared_record(stages, shared)

    arms = [name for name in systems if name in DISTILLING_ARMS or name in custom_arms]
    models = {"initial": initial} | teachers | stages.distill(shared, arms, custom_arms)
    if "weight-average" in systems:
        models["weight-average"] = stages.weight_average(shared)
    if JOINT_SFT in systems:
        models[JOINT_SFT] = stages.joint_sft(shared)
    models = {name: models[name] for name in systems if name in models}
    reached(0.55)

    lists, final_kl = {}, {}
    if stages.dataset.eval_set:
        lists = stages.evaluate(models)
        final_kl = stages.final_kl({n: m for n, m in models.items() if is_student(n)}, teachers)
    for name, model in models.items():
        version = custom_arms[name].version if name in custom_arms else None
        yield model_record(
            stages, shared, name, version, model, lists.get(name), final_kl.get(name)
        )
