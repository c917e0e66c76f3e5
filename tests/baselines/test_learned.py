"""The baselines that are fitted: `item-knn`, `reranker`, `als` and `sasrec`."""

import random
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from klmopd_cli.baselines import item_knn, neighbours, requests, reranker
from klmopd_cli.baselines.candidates import Retriever
from klmopd_cli.baselines.fitting import fit_baseline
from klmopd_cli.baselines.requests import Sample, joint_weight
from klmopd_cli.errors import InputError
from klmopd_cli.features.histories import HOUR, Histories
from tests import tiny
from tests.baselines.preparing import listed, prepared, recall
from tests.tiny import Row

LEARNED = ("item-knn", "reranker", "als", "sasrec")
CLUBS, ITEMS_PER_CLUB = 8, 5
LEAST = [Row("a", 0, "a"), Row("a", 1, "b"), Row("a", 3, "a"), Row("a", 5, "c")]


def club_log():
    """Each user keeps to the items of one club. There are three objectives."""
    chance, log = random.Random(0), []
    for user in range(120):
        for hour in chance.sample(range(100), 9):
            item = f"{user % CLUBS}-{chance.randrange(ITEMS_PER_CLUB)}"
            weight = (1.0, chance.choice([0.0, 2.0]), chance.random())
            log.append(Row(f"u{user:03}", hour, item, weight=weight))
    return log


@cache
def fitted(name):
    rows, scored = prepared(club_log())
    return fit_baseline(name, rows), rows, scored


@pytest.mark.parametrize("name", LEARNED)
def test_it_finds_the_items_of_users_with_the_same_taste(name):
    ranker, _, scored = fitted(name)
    ranks = scored.ranks_in(ranker.top_k(scored.histories, scored.ends, ITEMS_PER_CLUB, False))
    assert np.mean(ranks[scored.is_new] > 0) > 0.8  # by chance, 1 in 8


@pytest.mark.parametrize("name", LEARNED)
@pytest.mark.parametrize("exclude_seen", [False, True])
def test_a_list_ignores_the_requests_own_rows_and_later_ones(name, exclude_seen):
    ranker, rows, _ = fitted(name)
    log = sorted(club_log())
    earlier = [row for row in log if row.hour < 70 and row.user < "u030"]
    later = [Row(row.user, 70 + row.hour, row.item, "buy", (9.0, 9.0, 9.0)) for row in earlier]
    later += [Row(row.user, 500, "0-new", "view", (0.0, 0.0, 1.0)) for row in earlier]
    found = []
    for each in (earlier, earlier + later):
        histories = Histories(tiny.log_of(each), rows.past.item_index)
        lengths = np.bincount(histories.log.user[histories.log.time < 70 * HOUR])
        found.append(
            listed(ranker, histories, histories.log.offsets[:-1] + lengths, 9, exclude_seen)
        )
    assert found[0] == found[1]


@pytest.mark.parametrize("name", LEARNED)
def test_lists_repeat_with_other_cores_and_chunks(name, monkeypatch):
    ranker, rows, scored = fitted(name)
    expected = listed(ranker, scored.histories, scored.ends, 12)
    state = torch.get_rng_state()
    with threadpool_limits(3):
        again = fit_baseline(name, rows)
        monkeypatch.setattr(requests, "CHUNK_ENTRIES", 500)
        assert listed(again, scored.histories, scored.ends, 12) == expected
    assert torch.equal(torch.get_rng_state(), state)


def test_sasrec_depends_on_the_seed():
    ranker, rows, _ = fitted("sasrec")
    other = fit_baseline("sasrec", replace(rows, seed=1))
    assert not np.allclose(ranker.item_vectors, other.item_vectors, atol=0.01)


@pytest.mark.parametrize("name", LEARNED)
@settings(tiny.quick, max_examples=12)
@given(tiny.logs("abc", "abcdefg", LEAST), st.integers(1, 9), st.booleans(), st.integers(1, 2))
def test_lists_on_tiny_logs_are_full_distinct_and_allowed(name, log, k, exclude_seen, min_count):
    rows, scored = prepared(log, (2, 5), k, exclude_seen, min_count)
    catalogue, histories = set(range(len(rows.past.item_index))), scored.histories
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(item_knn, "MIN_REQUESTS", 1)
        patch.setattr(reranker, "MIN_HITS", 1)
        lists = fit_baseline(name, rows).top_k(histories, scored.ends, k, exclude_seen)
    assert lists.shape == (len(scored.ends), k)
    for end, each in zip(scored.ends, lists.tolist(), strict=True):
        seen = set(histories.item[histories.user_start(end - 1) : end].tolist())
        items = [item for item in each if item >= 0]
        assert each == items + [-1] * (k - len(set(items)))
        assert set(items) <= (catalogue - seen if exclude_seen else catalogue | seen)
        assert len(items) >= min(k, len(catalogue - seen if exclude_seen else catalogue))


@pytest.mark.parametrize("name", LEARNED)
def test_an_item_seen_long_ago_is_excluded_too(name):
    ranker, rows, _ = fitted(name)
    log = [Row("u", 0, "0-0", weight=(1.0,) * 3)]
    log += [Row("u", 1 + hour, f"0-{1 + hour % 3}", weight=(1.0,) * 3) for hour in range(3_000)]
    histories = Histories(tiny.log_of(log), rows.past.item_index)
    (items,) = listed(ranker, histories, np.array([len(log)]), 99, exclude_seen=True)
    assert len(items) == CLUBS * ITEMS_PER_CLUB - 4 and "0-0" not in items


def test_the_joint_weight_gives_each_objective_its_importance():
    weight = np.array([[1.0, 0], [1, 0], [0, 30], [2, 30], [2, 0]])
    first, second = np.array([1, 1, 0, 2, 2]) / 1.2, np.array([0, 0, 30, 30, 0]) / 12
    found = joint_weight(weight, np.array([0.25, 0.75]))
    assert found == pytest.approx(0.25 * first + 0.75 * second)


def test_the_candidates_that_are_trained_on_know_nothing_of_their_targets():
    """Items that one user has once can only be found by a statistic that holds the target."""
    once = [row._replace(item=f"{row.user}-{row.hour}") for row in club_log()]
    rows, _ = prepared(once)
    sample = Sample.of(rows, 10**6)
    assert len(sample.requests.ends) > item_knn.MIN_REQUESTS
    assert list(item_knn.examples(rows, sample)) == []
    leaky = Retriever(rows, -1).batches(sample.requests.histories, sample.requests.ends, 5, False)
    assert next(leaky).weight_in(sample).any()


def test_the_blend_learns_that_users_do_not_repeat():
    chance, log = random.Random(0), []
    for user in range(160):
        hours, items = chance.sample(range(100), 5), chance.sample(range(ITEMS_PER_CLUB), 5)
        log += [
            Row(f"u{user}", h, f"{user % CLUBS}-{i}") for h, i in zip(hours, items, strict=True)
        ]
    rows, scored = prepared(log)
    tuned = fit_baseline("item-knn", rows)
    assert recall(replace(tuned, parameters=item_knn.PRIOR), scored, 1) < 0.1
    assert recall(tuned, scored, 1) > 0.5


def test_the_trees_learn_that_a_cart_leads_to_a_purchase():
    """The blend does not read events, so it picks among a user's four items by chance."""
    chance, log = random.Random(0), []
    for user in range(1_000):
        hour, items = chance.randrange(96), [f"i{i}" for i in chance.sample(range(30), 4)]
        log += [Row(f"u{user}", hour, item, weight=(0.0, 0.0)) for item in items[1:]]
        log.append(Row(f"u{user}", hour, items[0], "cart", (0.0, 0.0)))
        log.append(Row(f"u{user}", hour + 1, items[0], "buy"))
    rows, scored = prepared(log, k=1)
    ranker = fit_baseline("reranker", rows)
    assert recall(ranker.blend, scored, 1) < 0.5
    assert recall(ranker, scored, 1) > 0.95


def test_neighbours_by_user_are_damped_cosines_of_the_rows_before_a_time():
    log = [Row("u", 0, "a"), Row("u", 1, "b"), Row("u", 2, "b"), Row("u", 3, "b")]
    log += [Row("v", 0, "a"), Row("v", 9, "c"), Row("v", 95, "c")]
    rows, _ = prepared(log)
    # u has four rows and counts 1 / 2; v has one. The average item has (1.5 + 0.5) / 2.
    cosine = 0.5 / np.sqrt((1.5 + 0.5) * (0.5 + 0.5))
    found = neighbours.Neighbours.of(rows.past, rows.past.log.time < 9 * HOUR).by_user.toarray()
    assert found == pytest.approx(np.array([[0, cosine, 0], [cosine, 0, 0], [0, 0, 0]]))


def test_samples_of_a_large_log_are_bounded_and_keep_users_whole():
    rows, _ = prepared(club_log())
    log = rows.past.log
    assert len(Sample.of(rows, 17).requests.ends) == 17
    chosen = requests.of_some_users(log, np.ones(len(log), bool), 300)
    assert 200 < len(chosen) < 400
    assert np.isin(log.user, log.user[chosen]).sum() == len(chosen)


def test_als_names_the_extra_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "klmopd_cli.baselines.als")
    monkeypatch.setitem(sys.modules, "implicit.cpu.als", None)
    with pytest.raises(InputError, match=r"pip install 'klmopd\[als\]'"):
        fit_baseline("als", None)
