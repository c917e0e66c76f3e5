"""Which rows are compared with which, and what the seeds and the users say of each pair."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from klmopd_cli.report.analysis.experiment import Experiment, Measure
from klmopd_cli.report.analysis.statistics import (
    ALPHA,
    TTest,
    bootstrap_interval,
    holm,
    mean_and_std,
    t_test,
)
from klmopd_cli.spec.systems import BASELINES, is_reference, system


@dataclass(frozen=True)
class Pair:
    row: str
    baseline: str
    seeds: list[int]  # those that both have
    baseline_mean: float
    test: TTest
    p_holm: float
    family: int  # how many tests Holm's correction covered

    @property
    def detectable(self) -> bool:
        return self.p_holm < ALPHA


def compare(
    experiment: Experiment, measure: Measure, baseline: str | None = None
) -> dict[str, Pair]:
    """Each row against `baseline`, or else against the arm it differs from in one thing."""
    wanted = [(row, baseline or system(row).compared_with) for row in experiment.rows]
    return {pair.row: pair for pair in _family(experiment.scores[measure], wanted)}


def standings(experiment: Experiment, arm: str | None = None) -> list[Pair]:
    """An arm (by default the first) against `initial`, `joint-sft` and the best simple rule.

    Uncorrected, each would add false gains of its own, so Holm's correction covers these three
    and the arms' pairs together. The arms' own p-values never depend on the reference rows.
    """
    if experiment.primary is None or not experiment.arms:
        return []
    scores = experiment.scores[experiment.primary]
    rules = [rule for rule in BASELINES if rule in scores]
    best = max(rules, key=lambda rule: mean_and_std(scores[rule].values())[0], default=None)
    arm = arm or experiment.arms[0]
    wanted = [(row, system(row).compared_with) for row in experiment.arms]
    wanted += [(arm, other) for other in ("initial", "joint-sft", best)]
    return [pair for pair in _family(scores, wanted) if is_reference(pair.baseline)]


def _family(
    scores: dict[str, dict[int, float]], wanted: Iterable[tuple[str, str | None]]
) -> list[Pair]:
    found = []
    for row, baseline in wanted:
        if baseline is None or baseline == row:
            continue
        ours, theirs = scores.get(row, {}), scores.get(baseline, {})
        if seeds := sorted(ours.keys() & theirs.keys()):
            level = mean_and_std([theirs[seed] for seed in seeds])[0]
            test = t_test([ours[seed] - theirs[seed] for seed in seeds])
            found.append((row, baseline, seeds, level, test))
    adjusted = holm([math.nan if is_reference(row) else test.p_value for row, *_, test in found])
    family = sum(not math.isnan(p) for p in adjusted)
    return [Pair(*pair, p_holm, family) for pair, p_holm in zip(found, adjusted, strict=True)]


def user_interval(experiment: Experiment, pair: Pair) -> tuple[float, float] | None:
    """The bootstrap over users of a pair's primary difference, averaged over its seeds."""
    totals = experiment.user_totals
    sides = [[(row, seed) for seed in pair.seeds] for row in (pair.row, pair.baseline)]
    if not all(run in totals for side in sides for run in side):
        return None
    ours, theirs = (np.mean([totals[run] for run in side], axis=0) for side in sides)
    importance = np.array(list(experiment.record.importance.values()))
    counts = importance > 0
    return bootstrap_interval((ours - theirs)[:, counts, 0], ours[:, counts, 1], importance[counts])
