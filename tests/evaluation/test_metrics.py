import math

import numpy as np
import pytest

from klmopd_cli.evaluation.metrics import group_rows, metric_rows

RANK = np.array([1, 3, 11, 0])
WEIGHT = np.array([[1, 1], [1, 2], [1, 3], [1, 4]], dtype=float)


def metrics(weight=WEIGHT, is_new=(True,) * 4, cutoffs=(10,)):
    rows = list(
        metric_rows(RANK, weight, {"recall_new": np.array(is_new)}, {"a": 3, "b": 1}, cutoffs)
    )
    assert len({row[:3] for row in rows}) == len(rows)
    return {row[:3]: row[3] for row in rows}


def test_a_miss_stays_in_the_denominator_and_rows_count_by_weight():
    found = metrics()
    assert (found["a", "recall", 10], found["a", "ndcg", 10]) == (0.5, 0.375)
    assert (found["b", "recall", 10], found["b", "ndcg", 10]) == (0.3, 0.2)


def test_joint_is_the_mean_of_the_objectives_by_importance():
    assert metrics()["joint", "recall", 10] == pytest.approx((3 * 0.5 + 0.3) / 4)
    assert metrics()["joint", "ndcg", 10] == pytest.approx((3 * 0.375 + 0.2) / 4)


def test_a_rank_at_the_cutoff_is_a_hit_and_a_repeated_cutoff_gives_one_row():
    found = metrics(cutoffs=(11, 2, 11))
    assert (found["a", "recall", 2], found["a", "recall", 11]) == (1 / 4, 3 / 4)
    assert found["a", "ndcg", 11] == pytest.approx((1 + 1 / 2 + 1 / math.log2(12)) / 4)


def test_recall_new_counts_only_targets_outside_the_history():
    assert metrics(is_new=[False, True, True, False])["b", "recall_new", 10] == 2 / (2 + 3)


def test_recall_new_is_left_out_where_it_is_undefined():
    found = metrics(WEIGHT * [[1, 0], [1, 1], [1, 1], [1, 1]], [True, False, False, False])
    assert [key for key in found if key[1] == "recall_new"] == [("a", "recall_new", 10)]
    assert {key[1] for key in metrics(is_new=[False] * 4)} == {"recall", "ndcg"}


def test_a_users_rows_stay_in_one_group():
    rows = group_rows(RANK, WEIGHT, np.array([5, 9, 5, 9]), ["a", "b"], 10)
    groups = sorted((hit, total) for name, _, hit, total in rows if name == "b" and total)
    assert groups == [(1, 1 + 3), (2, 2 + 4)]
