import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from klmopd_cli.report.analysis.statistics import (
    TTest,
    bootstrap_interval,
    holm,
    seeds_needed,
    t_test,
)

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def test_three_rising_differences_are_not_a_detectable_gain():
    test = t_test([0.01, 0.02, 0.03])
    t = 0.02 / (0.01 / math.sqrt(3))
    assert test.p_value == pytest.approx(1 - t / math.sqrt(2 + t**2))  # closed form at 2 d.f.
    assert (test.p_value, test.ci_low, test.ci_high) == pytest.approx(
        (0.0742, -0.0048, 0.0448), abs=5e-5
    )


def test_one_seed_has_no_interval_and_identical_values_have_p_one():
    alone = t_test([0.01])
    assert alone.difference == 0.01
    assert math.isnan(alone.ci_low) and math.isnan(alone.p_value)
    assert t_test([0.0, 0.0, 0.0]) == (3, 0, 0, 0, 0, 1)


@quick
@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=12))
def test_the_t_test_agrees_with_scipy(steps):
    assume(len(set(steps)) > 1)
    differences = [step / 1000 for step in steps]
    reference, test = stats.ttest_1samp(differences, 0), t_test(differences)
    assert test.p_value == pytest.approx(reference.pvalue)
    assert (test.ci_low, test.ci_high) == pytest.approx(tuple(reference.confidence_interval()))


def test_holm_steps_down_and_leaves_out_untested_rows():
    adjusted = holm([0.04, math.nan, 0.01, 0.03])
    assert adjusted == pytest.approx([2 * 0.03, math.nan, 3 * 0.01, 2 * 0.03], nan_ok=True)


@quick
@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm_is_closed_testing_with_bonferroni(p_values):
    sets = [
        [i for i in range(len(p_values)) if mask >> i & 1] for mask in range(2 ** len(p_values))
    ]
    expected = [
        max(min(1, len(own) * min(p_values[j] for j in own)) for own in sets if i in own)
        for i in range(len(p_values))
    ]
    assert holm(p_values) == pytest.approx(expected)


@pytest.mark.parametrize(("effect", "seeds"), [(0.2, 199), (0.5, 34), (-0.8, 15), (1, 10), (99, 4)])
def test_the_seeds_needed_are_the_textbook_sample_sizes_of_a_paired_t_test(effect, seeds):
    assert seeds_needed(TTest(3, effect, 1), 1) == seeds


@pytest.mark.parametrize("family", [1, 4, 8])
@pytest.mark.parametrize("effect", [0.2, 0.3, 0.5, 0.8, 1, 1.5, 2, 3])
def test_the_seeds_needed_are_the_fewest_with_80_percent_power(effect, family):
    def power(seeds):
        """From the statistic's definition: a shifted normal over the root of a chi-square."""
        critical, shift = stats.t.isf(0.025 / family, seeds - 1), effect * np.sqrt(seeds)
        variances = stats.chi2.ppf((np.arange(4000) + 0.5) / 4000, seeds - 1) / (seeds - 1)
        bounds = critical * np.sqrt(variances)
        return np.mean(stats.norm.sf(bounds - shift) + stats.norm.cdf(-bounds - shift))

    needed = seeds_needed(TTest(2, effect, 1), family)
    assert power(needed - 1) < 0.8 <= power(needed)


def test_a_vanishing_difference_needs_more_seeds_than_are_counted():
    assert seeds_needed(TTest(3, 0.001, 1), 1) is None


def test_the_bootstrap_matches_the_normal_interval_for_a_mean():
    gained = np.random.default_rng(1).normal(0.3, 1, (256, 1))
    margin = 1.96 * gained.std() / 16
    interval = bootstrap_interval(gained, np.ones((256, 1)), np.ones(1))
    assert interval == pytest.approx((gained.mean() - margin, gained.mean() + margin), abs=0.01)


def test_a_resample_without_an_objective_is_left_out():
    weight = np.array([[1.0, 0], [1, 0], [1, 2]])
    assert bootstrap_interval(weight * 0.5, weight, np.ones(2)) == (0.5, 0.5)
    assert bootstrap_interval(weight[2:], weight[2:], np.ones(2)) is None
