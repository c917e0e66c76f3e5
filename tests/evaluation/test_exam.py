from dataclasses import replace

import numpy as np
import pytest

from klmopd_cli.evaluation.exam import Exam, rank_by_model
from klmopd_cli.evaluation.metrics import gain
from klmopd_cli.semantic_ids.quantiser import quantise
from tests import tiny
from tests.tiny import QUIET, Row

BASKETS = (*tiny.ROWS, Row("u03", 91, "i02"), Row("u03", 91, "i02"), Row("first", 95, "i01"))


def named(exam, rows):
    log = exam.histories.log
    users, items = log.user_ids.take(log.user[rows]), log.item_ids.take(log.item[rows])
    hours = log.time[rows] // tiny.HOUR
    return list(zip(users.to_pylist(), hours.tolist(), items.to_pylist(), strict=True))


def test_scored_rows_are_the_test_windows_rows_with_a_history_and_a_basket_is_one_request():
    exam = tiny.shop(rows=BASKETS).exam
    expected = [row for row in sorted(BASKETS) if row.hour >= tiny.TEST and row.user != "first"]
    assert named(exam, exam.rows) == [row[:3] for row in expected]
    assert len(exam.ends) == 16 * 3
    assert exam.is_new.tolist() == [
        not any((r.user, r.item) == (row.user, row.item) and r.hour < row.hour for r in BASKETS)
        for row in expected
    ]


@pytest.mark.parametrize("limit", [1, 20, 47])
def test_past_the_limit_one_fixed_sample_of_whole_requests_is_scored(limit):
    shop = tiny.shop(rows=BASKETS)
    exam, again = (Exam.of(shop.split, shop.blueprint.vocabulary, limit) for _ in range(2))
    sampled = named(exam, exam.rows)
    requests = {row[:2] for row in sampled}
    assert len(requests) == len(exam.ends) == limit
    assert sampled == [row[:3] for row in sorted(BASKETS) if row[:2] in requests]
    assert sampled == named(again, again.rows)


@pytest.mark.parametrize("copy_history", [True, False])
def test_a_rank_is_the_targets_place_among_all_candidates_and_any_other_is_a_miss(copy_history):
    shop = tiny.shop("compact", copy_history, rows=BASKETS)
    model, exam, expected = shop.model(), shop.exam, []
    batcher = shop.blueprint.batcher(exam.histories)
    for item, end in zip(exam.histories.item[exam.rows], exam.ends[exam.request], strict=True):
        masses = {i: sum(parts) for i, parts in tiny.one_by_one(model, shop, batcher, end).items()}
        ranked = sorted(masses, key=masses.get, reverse=True)
        expected.append(ranked.index(item) + 1 if item in masses else 0)
    assert 0 in expected
    for batch_size in (7, 100):  # the last batch is short
        table = rank_by_model(exam, model, shop.blueprint, 25, batch_size, QUIET)
        assert table[:, 0].tolist() == expected


def test_a_target_is_ranked_exactly_when_its_prefix_survives_every_level():
    shop = tiny.shop()
    table = rank_by_model(shop.exam, shop.model(), shop.blueprint, 4, 100, QUIET)
    assert (np.diff(table[:, 1:]) <= 0).all()
    assert np.array_equal(table[:, 0] > 0, table[:, -1])
    assert table[:, 1].sum() > table[:, -1].sum() > 0


def test_a_hit_is_the_item_and_never_a_shared_prefix():
    items = [f"i{number:03}" for number in range(100)]
    rows = [Row("a", 0, items[0]), *(Row("b", 1 + n % 80, item) for n, item in enumerate(items))]
    shop = tiny.shop(rows=(*rows, *(Row("a", 95, item) for item in items)), ids=(3, 5))
    blueprint = replace(shop.blueprint, codes=quantise(np.ones((100, 4)), 3, 5, 0))
    rank = rank_by_model(shop.exam, shop.model(), blueprint, 50, 8, QUIET)[:, 0]
    assert gain("recall", rank, 10).mean() == 0.10


def test_scoring_that_is_stopped_goes_on_to_the_same_ranks():
    shop, monitor = tiny.shop(), tiny.Stopping(2)
    arguments = shop.exam, shop.model(), shop.blueprint, 10, 10
    with pytest.raises(tiny.Stop):
        rank_by_model(*arguments, monitor)
    assert np.array_equal(rank_by_model(*arguments, monitor), rank_by_model(*arguments, QUIET))
    assert monitor.shown == [1, 2, 3, 4, 5]
