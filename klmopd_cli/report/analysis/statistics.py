"""Estimates with noise over seeds and over users, their t tests, and Holm's correction."""

import math
from collections.abc import Collection, Sequence
from statistics import mean, stdev
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit  # the t distribution; scipy.stats is slow to import

ALPHA = 0.05


class Estimate(NamedTuple):
    """One seed gives no standard error, and so NaN for the p-value and the interval."""

    value: float
    error: float = math.nan
    degrees: float = math.nan  # of freedom

    @property
    def p_value(self) -> float:
        """Two-sided, against zero."""
        if self.error == 0:
            return 1.0 if self.value == 0 else 0.0
        return 2 * float(stdtr(self.degrees, -abs(self.value) / self.error))

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return float(stdtrit(self.degrees, 1 - ALPHA / 2)) * self.error


def mean_and_std(values: Collection[float]) -> tuple[float, float]:
    return mean(values), stdev(values) if len(values) > 1 else math.nan


def over_seeds(values: Collection[float]) -> Estimate:
    average, std = mean_and_std(values)
    return Estimate(average, std / math.sqrt(len(values)), len(values) - 1)


def effective_users(weight: np.ndarray) -> np.ndarray:
    """Kish's effective sample size, sum(w)^2 / sum(w^2): [group, objective] to [objective]."""
    squares = (weight**2).sum(axis=0)
    return weight.sum(axis=0) ** 2 / np.where(squares > 0, squares, 1)


def over_users(hits: np.ndarray, weight: np.ndarray, importance: np.ndarray) -> Estimate:
    """Joint recall, or a difference in it, with a jackknife over the groups of users.

    `hits` and `weight` are [group, objective].
    """
    shares = importance / importance.sum()
    value = hits.sum(axis=0) / weight.sum(axis=0) @ shares
    return jackknife(float(value), left_out_recalls(hits, weight) @ shares, weight)


def left_out_recalls(hits: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """[group, ...]: the recalls without that group of users."""
    return (hits.sum(axis=0) - hits) / (weight.sum(axis=0) - weight)


def jackknife(value: float, left_out: np.ndarray, weight: np.ndarray) -> Estimate:
    """`left_out` is the figure without each group, and `weight` is [group, objective].

    A few heavy users make the standard error itself uncertain, so the objective with the fewest
    effective users sets the degrees of freedom.
    """
    error = math.sqrt((len(left_out) - 1) * left_out.var())
    return Estimate(value, error, float(effective_users(weight).min()) - 1)


def over_both(seeds: Estimate, users: Estimate) -> Estimate:
    """The variances add, with Satterthwaite's degrees of freedom but no more than the users'."""
    if math.isnan(seeds.error):
        return users
    variance = seeds.error**2 + users.error**2
    spread = seeds.error**4 / seeds.degrees + users.error**4 / users.degrees
    degrees = min(variance**2 / spread, users.degrees) if spread else users.degrees
    return Estimate(seeds.value, math.sqrt(variance), degrees)


def holm(p_values: Sequence[float]) -> list[float]:
    """Step-down adjusted p-values. A NaN stays NaN and does not count towards the family."""
    ranked = sorted((p, i) for i, p in enumerate(p_values) if not math.isnan(p))
    adjusted, highest = [math.nan] * len(p_values), 0.0
    for rank, (p, i) in enumerate(ranked):
        adjusted[i] = highest = max(highest, min(1.0, (len(ranked) - rank) * p))
    return adjusted
