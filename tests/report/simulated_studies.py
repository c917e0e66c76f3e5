"""Studies whose true differences are known, to count the verdicts that are wrong or missed."""

from functools import cache
from pathlib import Path

import numpy as np

from klmopd_cli.report.analysis.comparison import comparisons
from klmopd_cli.report.analysis.experiment import Experiment, Measure, Metadata
from klmopd_cli.report.reading.paths import read_experiment
from klmopd_cli.spec.systems import JOINT_SFT, MAIN_ARMS

TAOBAO = Path(__file__).parents[2] / "results" / "reference" / "taobao"
SYSTEMS = (*MAIN_ARMS, JOINT_SFT, "recent")  # the last has no seed noise
GROUPS, OBJECTIVES = 256, 2
WEIGHTS = {
    "equal": lambda rng, shape: np.ones(shape),
    "log-normal": lambda rng, shape: rng.lognormal(0, 2, shape),
    "Pareto": lambda rng, shape: 1 + rng.pareto(1.2, shape),  # of infinite variance
}


def study(hits, weight):
    """`hits` is [system, seed, group, objective], and `weight` [group, objective]."""
    recall = (hits.sum(axis=2) / weight.sum(axis=0)).mean(axis=2)
    scores = {name: dict(enumerate(recall[i].tolist())) for i, name in enumerate(SYSTEMS)}
    totals = {
        (name, seed): np.stack([values, weight], axis=-1)
        for name, seeds in zip(SYSTEMS, hits, strict=True)
        for seed, values in enumerate(seeds)
    }
    metadata = Metadata(importance={"click": 1, "buy": 1})
    return Experiment(
        "shop", "test", {Measure("joint", "recall", 20): scores}, metadata, {}, totals
    )


def null_study(rng, seeds, weights, seed_noise, users_per_group=4):
    """Every system is as good as any other, over all users and all seeds.

    A user's target is hit where a sum of normal effects is high: the user's, the user's under one
    system, the seed's, and the user's under one seed.
    """
    users = (users_per_group, GROUPS, OBJECTIVES)
    runs = (len(SYSTEMS), seeds)
    weight = WEIGHTS[weights](rng, users)
    by_seed = seed_noise * rng.normal(size=(*runs, 1, 1, 1)) + 0.1 * rng.normal(size=runs + users)
    # The baseline has as much noise as the models, but all of it lies in the users.
    by_seed[-1] = np.hypot(seed_noise, 0.1) * rng.normal(size=users)
    by_user = rng.normal(size=users) + 0.3 * rng.normal(size=(len(SYSTEMS), 1, *users))
    return study(((by_user + by_seed > 0.8) * weight).sum(axis=2), weight.sum(axis=0))


@cache
def taobao():
    totals = read_experiment(TAOBAO).user_totals
    runs = np.array([[totals[name, seed] for seed in range(5)] for name in SYSTEMS])
    return runs[..., 0], runs[0, 0, ..., 1]


def taobao_study(rng, rival=None, gain=0.0):
    """The reference run with its users and seeds drawn anew, and all systems made equal.

    Only `rival` is then lowered, so that every other system has a true `gain` over it.
    """
    hits, weight = taobao()
    recall = hits.sum(axis=2) / weight.sum(axis=0)  # [system, seed, objective]
    joint = recall.mean(axis=2)
    levels = np.array([joint[0].mean() / (1 + gain if name == rival else 1) for name in SYSTEMS])
    seeds = rng.multivariate_normal(levels, np.cov(joint), size=5).T  # [system, seed]
    moved = hits + (seeds[:, :, None] - recall)[:, :, None, :] * weight
    drawn = rng.integers(GROUPS, size=GROUPS)
    return study(moved[:, :, drawn], weight[drawn])


def claim_rates(studies):
    """Shares of null studies: with a gain on any line, with a gain or a loss, and with a verdict.

    `missed` is the share of 95% intervals that do not hold the true difference.
    """
    lines = [[line for line in comparisons(each).values() if line.judged] for each in studies]
    gain = [any(line.detectable and line.difference > 0 for line in each) for each in lines]
    either = [any(line.detectable for line in each) for each in lines]
    missed = [abs(line.difference) > line.margin for each in lines for line in each]
    judged = np.mean([bool(each) for each in lines])
    return {
        "gain": np.mean(gain),
        "either": np.mean(either),
        "missed": np.mean(missed),
        "judged": judged,
    }


def power(rng, rival, gain, trials):
    lines = (comparisons(taobao_study(rng, rival, gain))["kl-mopd", rival] for _ in range(trials))
    return np.mean([line.detectable and line.difference > 0 for line in lines])
