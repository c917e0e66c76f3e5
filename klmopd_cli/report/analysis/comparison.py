"""Which systems are compared with which, and the one test behind every verdict."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import mean

import numpy as np

from klmopd_cli.report.analysis.experiment import JOINT, Experiment, Measure
from klmopd_cli.report.analysis.fronts import (
    difference_over_users,
    front_pairs,
    hypervolumes,
    line_of,
)
from klmopd_cli.report.analysis.statistics import (
    ALPHA,
    Estimate,
    effective_users,
    holm,
    over_both,
    over_seeds,
    over_users,
)
from klmopd_cli.spec.systems import JOINT_SFT, system

Pair = tuple[str, str]  # a system, and the one that it is set against
# With fewer effective users than this, one user's luck decides an objective's recall.
FEWEST_USERS = 5


@dataclass(frozen=True)
class Comparison:
    """A paired difference in the primary metric, or in the hypervolume of two fronts."""

    system: str
    against: str
    seeds: list[int]  # those that both have
    level: float  # the mean of `against`
    by_seeds: Estimate
    by_users: Estimate | None  # with the seeds' variance added; None without `user_groups.csv`
    judged: bool  # False with one seed, or where the experiment has an `obstacle`
    p_seeds: float = math.nan  # both after Holm's correction
    p_users: float = math.nan

    @property
    def difference(self) -> float:
        return self.by_seeds.value

    @property
    def p_value(self) -> float:
        return max(self.p_seeds, self.p_users) if self.by_users else self.p_seeds

    @property
    def detectable(self) -> bool:
        return self.judged and self.p_value < ALPHA

    @property
    def margin(self) -> float:
        """Half the width of a 95% interval that covers both kinds of noise."""
        return max(self.by_seeds.margin, self.by_users.margin if self.by_users else 0)


def lead(experiment: Experiment) -> str:
    """The model that the bottom line judges. Picking the best arm would flatter distillation."""
    return experiment.arms[0] if experiment.arms else JOINT_SFT


def best_baseline(experiment: Experiment) -> str | None:
    means = experiment.mean_recalls()
    scored = [name for name in experiment.baselines if name in means]
    return max(scored, key=means.__getitem__, default=None)


def arm_pairs(experiment: Experiment, baseline: str | None = None) -> list[Pair]:
    """Each arm against `baseline`, or else against the arm that it differs from in one thing."""
    pairs = [(arm, baseline or system(arm).compared_with) for arm in experiment.arms]
    return [(arm, other) for arm, other in pairs if other]


def comparisons(
    experiment: Experiment, baseline: str | None = None, extra: Iterable[Pair] = ()
) -> dict[Pair, Comparison]:
    """The summary's lines, which Holm's correction covers together.

    `baseline` and `extra` only add lines, so they cannot make a default line detectable.
    """
    rivals = [(lead(experiment), name) for name in (JOINT_SFT, best_baseline(experiment)) if name]
    wanted = [*arm_pairs(experiment), *rivals, *arm_pairs(experiment, baseline), *extra]
    recalls, areas = experiment.recalls(), hypervolumes(experiment)
    can_judge = obstacle(experiment) is None
    tests = {pair: (pair, recalls, _difference_over_users) for pair in wanted}
    for pair in front_pairs(experiment):
        tests[line_of(pair)] = pair, areas, difference_over_users
    lines = []
    for names, (pair, scores, test_users) in tests.items():
        if differences := _differences(scores, *pair):
            seeds, by_seeds = list(differences), over_seeds(differences.values())
            users = test_users(experiment, pair, seeds) if can_judge else None
            # An observed difference holds both kinds of noise, so the test over users counts both.
            # Two tests that each counted one kind would together pass too many that are luck.
            by_users = over_both(by_seeds, users) if users else None
            level = mean(scores[pair[1]][seed] for seed in seeds)
            judged = can_judge and len(seeds) > 1
            lines.append(Comparison(*names, seeds, level, by_seeds, by_users, judged))
    p_seeds = holm([line.by_seeds.p_value for line in lines])
    p_users = holm([line.by_users.p_value if line.by_users else math.nan for line in lines])
    return {
        (line.system, line.against): replace(line, p_seeds=p_seeds[i], p_users=p_users[i])
        for i, line in enumerate(lines)
    }


def seed_tests(
    experiment: Experiment, measure: Measure, baseline: str | None = None
) -> dict[str, tuple[str, Estimate, float]]:
    """For the CSV: each system's baseline, its difference over seeds, and the arms' Holm p."""
    pairs = [(name, baseline) for name in experiment.systems] if baseline else arm_pairs(experiment)
    scores = experiment.scores[measure]
    tests = [
        (*pair, over_seeds(d.values())) for pair in pairs if (d := _differences(scores, *pair))
    ]
    adjusted = holm([t.p_value if name in experiment.arms else math.nan for name, _, t in tests])
    return {name: (other, t, p) for (name, other, t), p in zip(tests, adjusted, strict=True)}


def obstacle(experiment: Experiment) -> str | None:
    """Why no verdict can be given, however many seeds are run."""
    if experiment.primary is None:
        return "No verdict: there are no joint recall rows."
    k, catalogue = experiment.primary.k, experiment.metadata.data.get("catalogue", math.inf)
    remedy = "so recall cannot tell the systems apart. Choose smaller evaluation.cutoffs."
    if catalogue <= k:
        return f"No verdict: K = {k} covers the catalogue of {catalogue} items, {remedy}"
    if all(math.isclose(value, 1) for value in experiment.mean_recalls().values()):
        return f"No verdict: every recall is 1, as when K = {k} covers the catalogue, {remedy}"
    importance = experiment.metadata.importance
    if thin := [name for name in thin_objectives(experiment) if importance[name] > 0]:
        return (
            f"Too thin to judge: the scored weight of {' and '.join(thin)} rests on fewer than "
            f"{FEWEST_USERS} users, in effect, and counts in the joint score. Score more users, "
            "cap the largest weights, or leave the objective out."
        )
    return None


def thin_objectives(experiment: Experiment) -> list[str]:
    if not experiment.user_totals:
        return []
    weight = next(iter(experiment.user_totals.values()))[..., 1]  # the same for every system
    users = zip(experiment.metadata.importance, effective_users(weight), strict=True)
    return [name for name, count in users if count < FEWEST_USERS]


def recall_estimate(experiment: Experiment, name: str, objective: str) -> Estimate:
    """A system's recall on one objective, with the noise over users where that is known."""
    values, objectives = experiment.recalls(objective)[name], list(experiment.metadata.importance)
    seeds, totals = over_seeds(values.values()), _mean_totals(experiment, name, values)
    if totals is None or objective not in objectives or objective in thin_objectives(experiment):
        return seeds
    column = totals[:, [objectives.index(objective)]]
    return over_both(seeds, over_users(column[..., 0], column[..., 1], np.ones(1)))


def relative_change(experiment: Experiment, pair: Pair, objective: str = JOINT) -> float:
    """Of the mean recall, over the seeds that both have. NaN where there is nothing to divide."""
    recalls = experiment.recalls(objective)
    differences = _differences(recalls, *pair)
    level = sum(recalls[pair[1]][seed] for seed in differences)
    return sum(differences.values()) / level if level else math.nan


def _differences(scores: dict[str, dict[int, float]], name: str, other: str) -> dict[int, float]:
    if name == other:
        return {}
    ours, theirs = scores.get(name, {}), scores.get(other, {})
    return {seed: ours[seed] - theirs[seed] for seed in sorted(ours.keys() & theirs.keys())}


def _mean_totals(experiment: Experiment, name: str, seeds: Iterable[int]) -> np.ndarray | None:
    runs = [(name, seed) for seed in seeds]
    if not all(run in experiment.user_totals for run in runs):
        return None
    return np.mean([experiment.user_totals[run] for run in runs], axis=0)


def _difference_over_users(
    experiment: Experiment, pair: Pair, seeds: Sequence[int]
) -> Estimate | None:
    ours, theirs = (_mean_totals(experiment, name, seeds) for name in pair)
    if ours is None or theirs is None:
        return None
    importance = np.array(list(experiment.metadata.importance.values()))
    counts = importance > 0
    return over_users((ours - theirs)[:, counts, 0], ours[:, counts, 1], importance[counts])
