from dataclasses import replace

import numpy as np
import pytest

from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.evaluation.lists import ModelRanker, Searcher, TopKOptions
from klmopd_cli.evaluation.metrics import gain
from klmopd_cli.evaluation.model_lists import lists_of_models
from klmopd_cli.models.factory import ModelFactory
from klmopd_cli.semantic_ids.quantiser import Quantiser
from tests import tiny
from tests.tiny import QUIET, Row

BASKETS = (*tiny.ROWS, Row("u03", 91, "i02"), Row("u03", 91, "i02"), Row("first", 95, "i01"))


def named(eval_set, rows):
    log = eval_set.histories.log
    users, items = log.user_ids.take(log.user[rows]), log.item_ids.take(log.item[rows])
    hours = log.time[rows] // tiny.HOUR
    return list(zip(users.to_pylist(), hours.tolist(), items.to_pylist(), strict=True))


def test_scored_rows_are_the_test_windows_rows_with_a_history_and_a_basket_is_one_request():
    eval_set = tiny.shop(rows=BASKETS).eval_set
    expected = [row for row in sorted(BASKETS) if row.hour >= tiny.TEST and row.user != "first"]
    assert named(eval_set, eval_set.rows) == [row[:3] for row in expected]
    assert len(eval_set.ends) == 16 * 3
    assert eval_set.is_new.tolist() == [
        not any((r.user, r.item) == (row.user, row.item) and r.hour < row.hour for r in BASKETS)
        for row in expected
    ]


@pytest.mark.parametrize("limit", [1, 20, 47])
def test_past_the_limit_one_fixed_sample_of_whole_requests_is_scored(limit):
    shop = tiny.shop(rows=BASKETS)
    eval_set, again = (EvalSet.of(shop.split, shop.factory.item_index, limit) for _ in range(2))
    sampled = named(eval_set, eval_set.rows)
    requests = {row[:2] for row in sampled}
    assert len(requests) == len(eval_set.ends) == limit
    assert sampled == [row[:3] for row in sorted(BASKETS) if row[:2] in requests]
    assert sampled == named(again, again.rows)


@pytest.mark.parametrize("exclude_seen", [False, True])
@pytest.mark.parametrize("copy_history", [True, False])
def test_a_rank_is_the_targets_place_among_all_candidates(copy_history, exclude_seen):
    shop = tiny.shop("compact", copy_history, rows=BASKETS)
    model, eval_set, expected = shop.model(), shop.eval_set, []
    batcher = shop.factory.batcher(eval_set.histories)
    for item, end in zip(
        eval_set.histories.item[eval_set.rows], eval_set.ends[eval_set.request], strict=True
    ):
        masses = {i: sum(parts) for i, parts in tiny.one_by_one(model, shop, batcher, end).items()}
        ranked = sorted(masses, key=masses.get, reverse=True)
        if exclude_seen:
            seen = eval_set.histories.item[eval_set.histories.user_start(end - 1) : end]
            ranked = [each for each in ranked if each not in seen]
        expected.append(ranked.index(item) + 1 if item in ranked else 0)
    assert 0 in expected
    for batch_size in (7, 100):  # the last batch is short
        table = shop.ranks(model, 25, batch_size, exclude_seen=exclude_seen)
        assert table[:, 0].tolist() == expected


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_a_target_is_ranked_exactly_when_its_prefix_survives_every_level(exclude_seen):
    shop = tiny.shop()
    table = shop.ranks(shop.model(), 4, 100, exclude_seen=exclude_seen)
    assert (np.diff(table[:, 1:]) <= 0).all()
    assert np.array_equal(table[:, 0] > 0, table[:, -1])
    assert table[:, 1].sum() > table[:, -1].sum() > 0


def test_a_hit_is_the_item_and_never_a_shared_prefix():
    items = [f"i{number:03}" for number in range(100)]
    rows = [Row("a", 0, items[0]), *(Row("b", 1 + n % 80, item) for n, item in enumerate(items))]
    shop = tiny.shop(rows=(*rows, *(Row("a", 95, item) for item in items)), ids=(3, 5))
    factory = replace(shop.factory, codes=Quantiser.fit(np.ones((100, 4)), 3, 5, 0).codes)
    rank = shop.ranks(shop.model(), 50, 8, factory=factory)[:, 0]
    assert gain("recall", rank, 10).mean() == 0.10


def test_scoring_that_is_stopped_goes_on_to_the_same_ranks():
    shop, checkpointer = tiny.shop(), tiny.Stopping(2)
    arguments = shop.model(), 10, 10
    with pytest.raises(tiny.Stop):
        shop.ranks(*arguments, checkpointer)
    assert np.array_equal(shop.ranks(*arguments, checkpointer), shop.ranks(*arguments))
    assert checkpointer.shown == [1, 2, 3, 4, 5]


def test_models_scored_together_get_their_own_ranks_though_one_resumes_later():
    shop, stopped = tiny.shop(), tiny.Stopping(2)
    models = [shop.model(1), shop.model(2)]
    with pytest.raises(tiny.Stop):
        shop.ranks(models[1], 10, 10, stopped)
    scored, options = shop.eval_set, TopKOptions(10, 10)
    found = lists_of_models(scored, models, shop.factory, options, 10, [QUIET, stopped])
    together = [scored.ranks_in(each.lists).tolist() for each in found]
    assert together == [shop.ranks(model, 10, 10)[:, 0].tolist() for model in models]
    assert together[0] != together[1]


def lists_of(shop, beam, exclude_seen=True):
    options = TopKOptions(beam, beam, exclude_seen)
    (found,) = lists_of_models(shop.eval_set, [shop.model()], shop.factory, options, 7, [QUIET])
    return found


@pytest.mark.parametrize("copy_history", [True, False])
def test_seen_items_take_no_room_in_a_narrow_beam(copy_history):
    shop = tiny.shop("compact", copy_history)
    histories = shop.eval_set.histories
    for end, items in zip(shop.eval_set.ends, lists_of(shop, 3).lists, strict=True):
        seen = histories.item[histories.user_start(end - 1) : end]
        assert len({*items} - {*seen} - {-1}) == 3


@pytest.mark.parametrize("beam", [3, 25])
@pytest.mark.parametrize("copy_history", [True, False])
def test_a_padded_filter_has_few_shapes_and_gives_the_same_lists(copy_history, beam, monkeypatch):
    shop = tiny.shop("compact", copy_history)
    scored, options = shop.eval_set, TopKOptions(beam, beam, exclude_seen=True)

    def barred_sizes():
        searcher = Searcher(shop.factory, scored.histories, options)
        return {len(searcher.batch_of(ends).filter.item) for ends in np.split(scored.ends, 8)}

    powers, plain = {2**power for power in range(10)}, lists_of(shop, beam)
    assert not barred_sizes() <= powers
    unpadded = ModelFactory.batcher
    monkeypatch.setattr(ModelFactory, "batcher", lambda *its: replace(unpadded(*its), padded=True))
    assert barred_sizes() <= powers
    padded = lists_of(shop, beam)
    assert np.array_equal(padded.lists, plain.lists)
    assert np.array_equal(padded.survived, plain.survived)


@pytest.mark.parametrize("k", [4, 60])  # the second is more than there are items
@pytest.mark.parametrize("exclude_seen", [False, True])
def test_a_model_as_a_ranker_gives_the_lists_that_are_scored(k, exclude_seen):
    shop = tiny.shop()
    ranker, scored = ModelRanker(shop.model(), shop.factory, 4), shop.eval_set
    lists = ranker.top_k(scored.histories, scored.ends, k, exclude_seen)
    assert np.array_equal(lists, lists_of(shop, k, exclude_seen).lists)
