"""The paired t test, Holm's correction, the seeds a test would need, and the bootstrap."""

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import nctdtr, stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 1000
RESAMPLES = 2000


class TTest(NamedTuple):
    seeds: int
    difference: float
    std: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    p_value: float = math.nan


def mean_and_std(values: Collection[float]) -> tuple[float, float]:
    """The sample standard deviation is NaN for one value, and exactly 0 for equal ones."""
    count = len(values)
    mean = min(values) if min(values) == max(values) else math.fsum(values) / count
    squares = math.fsum((value - mean) ** 2 for value in values)
    return mean, math.sqrt(squares / (count - 1)) if count > 1 else math.nan


def t_test(differences: Sequence[float]) -> TTest:
    """Two-sided, with a 95% interval. One seed gives a difference and nothing more."""
    count = len(differences)
    mean, std = mean_and_std(differences)
    if count == 1:
        return TTest(count, mean)
    error = std / math.sqrt(count)
    margin = float(stdtrit(count - 1, 1 - ALPHA / 2)) * error
    p_value = 2 * float(stdtr(count - 1, -abs(mean) / error)) if error else float(mean == 0)
    return TTest(count, mean, std, mean - margin, mean + margin, p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Step-down adjusted p-values. A NaN stays NaN and does not count towards the family."""
    ranked = sorted((p, i) for i, p in enumerate(p_values) if not math.isnan(p))
    adjusted, highest = [math.nan] * len(p_values), 0.0
    for rank, (p, i) in enumerate(ranked):
        adjusted[i] = highest = max(highest, min(1.0, (len(ranked) - rank) * p))
    return adjusted


def seeds_needed(test: TTest, family: int) -> int | None:
    """Seeds for 80% power at Holm's strictest level, if difference and spread stay as seen.

    The statistic then follows the noncentral t, and either of its tails counts as a detection.
    """
    effect = abs(test.difference) / test.std

    def is_enough(seeds: int) -> bool:
        critical, shift = stdtrit(seeds - 1, 1 - ALPHA / 2 / family), effect * math.sqrt(seeds)
        # SciPy gives NaN for some probabilities that are all but 0.
        upper, lower = np.nan_to_num(nctdtr(seeds - 1, shift, [critical, -critical]))
        return bool(1 - (upper - lower) >= POWER)

    counts = range(test.seeds + 1, MOST_SEEDS + 1)
    first = bisect_left(counts, True, key=is_enough)  # power grows with the seeds
    return counts[first] if first < len(counts) else None


def bootstrap_interval(
    gained: np.ndarray, weight: np.ndarray, importance: np.ndarray
) -> tuple[float, float] | None:
    """A 95% percentile interval for a difference in joint recall, resampling groups of users.

    `gained` is one row's hits less the other's, and `weight` the scored weight: [group, objective].
    """
    if len(weight) < 2:
        return None
    draws = _draws(len(weight))  # [resample, group]
    # Not `@`: on a busy machine, waking its threads takes longer than these small sums.
    gains, totals = (np.einsum("rg,og->ro", draws, x.T.copy()) for x in (gained, weight))
    defined = (totals > 0).all(axis=1)  # a resample can miss all users of a rare objective
    if not defined.any():
        return None
    joint = gains[defined] / totals[defined] @ (importance / importance.sum())
    low, high = np.quantile(joint, [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)


@cache
def _draws(groups: int) -> np.ndarray:
    """How often each resample holds each group. Fixed, so that a report is repeatable."""
    picks = np.random.default_rng(0).integers(groups, size=(RESAMPLES, groups))
    return np.array([np.bincount(row, minlength=groups) for row in picks], dtype=float)
