"""Trade-off fronts: each system's recall on the first objective and on the rest, share by share."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from klmopd_cli.report.analysis.experiment import Experiment
from klmopd_cli.report.analysis.statistics import Estimate, jackknife, left_out_recalls
from klmopd_cli.spec.front import SHARES, first_and_rest
from klmopd_cli.spec.systems import JOINT_SFT, system


def hypervolume(points: np.ndarray) -> np.ndarray:
    """The area that `[..., point, 2]` dominates, from zero."""
    order = np.argsort(-points[..., :1], axis=-2)
    x, y = np.moveaxis(np.take_along_axis(points, order, axis=-2), -1, 0)
    return (x * np.diff(np.maximum.accumulate(y, axis=-1), prepend=0)).sum(axis=-1)


def beyond(point: np.ndarray, front: np.ndarray) -> float:
    """How far `point` lies beyond `[point, 2]`, along its ray from zero: 0.01 is 1% on both axes.

    The front's points are joined by straight lines, which serving two models at random would give.
    """
    normals = [np.abs(a - b)[::-1] for a, b in combinations(front, 2)]
    weights = np.array([*np.eye(2), *normals])
    best = (weights @ front.T).max(axis=1)
    return float(max((weights @ point)[best > 0] / best[best > 0], default=np.nan)) - 1


def on_axes(experiment: Experiment, recalls: np.ndarray) -> np.ndarray:
    """`[..., objective]` to `[..., 2]`: the first objective, and the rest by their importance."""
    return recalls @ first_and_rest(experiment.metadata.importance.values()).T


def axis_names(experiment: Experiment) -> tuple[str, str]:
    first, *rest = experiment.metadata.importance
    return first, rest[0] if len(rest) == 1 else "the other objectives"


def hypervolumes(experiment: Experiment) -> dict[str, dict[int, float]]:
    """By system and seed."""
    return {
        name: {seed: float(hypervolume(on_axes(experiment, each))) for seed, each in seeds.items()}
        for name, seeds in experiment.fronts.items()
    }


def main_point(experiment: Experiment, name: str, seeds: Sequence[int]) -> np.ndarray:
    """The mean over `seeds` of the model that was trained at the spec's importance."""
    recalls = [experiment.recalls(each).get(name, {}) for each in experiment.metadata.importance]
    values = [[each.get(seed, np.nan) for each in recalls] for seed in seeds]
    return on_axes(experiment, np.mean(values, axis=0))


def front_pairs(experiment: Experiment) -> list[tuple[str, str]]:
    """The first arm that has a front, against the arm that it is compared with and `joint-sft`."""
    arm, *others = experiment.fronts or [""]
    return [(arm, other) for other in (system(arm).compared_with, JOINT_SFT) if other in others]


def line_of(pair: tuple[str, str]) -> tuple[str, str]:
    """What the summary's lines call the comparison of two systems' fronts."""
    return f"{pair[0]}'s hypervolume", f"{pair[1]}'s"


def difference_over_users(
    experiment: Experiment, pair: tuple[str, str], seeds: Sequence[int]
) -> Estimate | None:
    """Of the hypervolumes. Each seed's is found again without each group of users."""
    try:
        totals = np.array(
            [[[experiment.front_totals[n, s, at] for at in SHARES] for s in seeds] for n in pair]
        )
    except KeyError:
        return None
    hits, weight = totals.transpose(5, 3, 0, 1, 2, 4)  # [group, system, seed, share, objective]

    def difference(recalls: np.ndarray) -> np.ndarray:
        areas = hypervolume(on_axes(experiment, recalls)).mean(axis=-1)
        return areas[..., 0] - areas[..., 1]

    value = difference(hits.sum(axis=0) / weight.sum(axis=0))
    return jackknife(float(value), difference(left_out_recalls(hits, weight)), weight[:, 0, 0, 0])
