import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from klmopd_cli.report.analysis.statistics import (
    Estimate,
    effective_users,
    holm,
    over_both,
    over_seeds,
    over_users,
)

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def test_three_rising_differences_are_not_a_detectable_gain():
    test = over_seeds([0.01, 0.02, 0.03])
    t = 0.02 / (0.01 / math.sqrt(3))
    assert test.p_value == pytest.approx(1 - t / math.sqrt(2 + t**2))  # closed form at 2 d.f.
    assert (test.p_value, test.margin) == pytest.approx((0.0742, 0.0248), abs=5e-5)


def test_one_seed_has_no_interval_and_identical_values_have_p_one():
    alone = over_seeds([0.01])
    assert alone.value == 0.01
    assert math.isnan(alone.margin) and math.isnan(alone.p_value)
    assert over_seeds([0.0, 0.0, 0.0]).p_value == 1


@quick
@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=12))
def test_the_t_test_agrees_with_scipy(steps):
    assume(len(set(steps)) > 1)
    differences = [step / 1000 for step in steps]
    reference, test = stats.ttest_1samp(differences, 0), over_seeds(differences)
    assert test.p_value == pytest.approx(reference.pvalue)
    assert test.value + test.margin == pytest.approx(reference.confidence_interval().high)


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


@quick
@given(st.lists(st.integers(-10, 10), min_size=5, max_size=30))
def test_with_equal_weights_the_test_over_users_is_the_paired_t_test(gains):
    assume(len(set(gains)) > 1)
    hits = np.array(gains, dtype=float)[:, None]
    estimate = over_users(hits, np.full_like(hits, 10), np.ones(1))
    assert estimate.p_value == pytest.approx(stats.ttest_1samp(gains, 0).pvalue)


def test_a_heavy_user_widens_the_interval():
    weight = np.array([[3.0], [1], [1], [1]])
    estimate = over_users(np.array([[3.0], [0], [0], [0]]), weight, np.ones(1))
    # Without each user in turn, recall is 0, 0.6, 0.6 and 0.6. They count as 36 / 12 users.
    assert estimate == pytest.approx((0.5, math.sqrt(3 / 4 * (0.45**2 + 3 * 0.15**2)), 3 - 1))
    assert effective_users(np.hstack([weight, 0 * weight])).tolist() == [3, 0]


def test_both_kinds_of_noise_add_with_satterthwaites_degrees_of_freedom():
    both = over_both(Estimate(1, 3, 4), Estimate(1, 4, 100))
    assert both == pytest.approx((1, 5, 5**4 / (3**4 / 4 + 4**4 / 100)))
    assert over_both(Estimate(1, 3, 50), Estimate(1, 1, 6)).degrees == 6
