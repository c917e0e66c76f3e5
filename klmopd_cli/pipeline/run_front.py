"""One seed's trade-off fronts: the arms again, at other training shares of the objectives."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from klmopd_cli.pipeline.recording.records import front_record, lineage
from klmopd_cli.pipeline.run_seed import train_students
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.results.folder import Record
from klmopd_cli.spec.front import first_and_rest
from klmopd_cli.training.custom_arm import CustomArm


def run_front(
    stages: Stages,
    points: Mapping[float, Sequence[str]],
    custom_arms: Mapping[str, CustomArm],
    with_teachers: bool,
    reached: Callable[[float], None],
) -> Iterator[Record]:
    """The records of each share's systems. All start from the seed's one set of teachers."""
    initial = stages.pretrain()
    teachers = stages.train_teachers(initial) if with_teachers else {}
    for done, (share, systems) in enumerate(points.items(), 1):
        # The spec's own share is taken as it is, so that no rounding parts it from the main models.
        point, mark = stages, ""
        if not math.isclose(share, stages.importance[0]):
            importance = np.array([share, 1 - share]) @ first_and_rest(stages.importance)
            mark = f" at share {share}"
            point = stages.trained_with(importance, mark)
        shared = point.calibrate(initial, teachers) if teachers else None
        models = train_students(point, initial, shared, systems, custom_arms)
        for name, lists in point.evaluate(models).items():
            version = custom_arms[name].version if name in custom_arms else None
            own = {name + (version or "") + mark: models[name].digest}
            origin = lineage(stages, initial, shared) | own
            yield front_record(stages.dataset, origin, name, version, share, models[name], lists)
        reached(done / len(points))
