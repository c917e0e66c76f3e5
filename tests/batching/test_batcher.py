from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from klmopd_cli.batching.packing import packed
from klmopd_cli.data.split import Role
from klmopd_cli.features.candidates import history_items
from klmopd_cli.models.backbones.interface import history_ages
from tests import tiny
from tests.tiny import MAX_HISTORY, Row, quick

ITEMS = ["i00", "i01", "i02", "i03", "new-a", "new-b"]
LOGS = tiny.logs("ab", ITEMS, [Row("a", 0, "i00"), Row("a", 5, "i01")])


def history_of(rows, target):
    user, hour = rows[target][:2]
    return [index for index, row in enumerate(rows) if row.user == user and row.hour < hour]


def scored(rows):
    return np.array([index for index in range(len(rows)) if history_of(rows, index)])


def items_seen(batch, query):
    group, slot = divmod(int(batch.query_slot[query]), batch.group_queries.shape[1])
    return batch.item[batch.group_sequence[group]][history_ages(batch)[1][group, slot]].tolist()


@quick
@given(st.lists(st.lists(st.integers(1, 9), min_size=1), min_size=1, max_size=12), st.booleans())
def test_packing_keeps_each_history_whole_and_groups_each_query_with_its_sequence(users, causal):
    queries = sorted((10 * user, 10 * user + n) for user, each in enumerate(users) for n in each)
    requests, query_request = np.unique(queries, axis=0, return_inverse=True)
    packing = packed(*requests.T, query_request, causal)
    for query, (start, end) in enumerate(queries):
        sequence, last = divmod(packing.last[query_request[query]], packing.row.shape[1])
        own = packing.row[
            sequence, packing.segment[sequence] == packing.segment[sequence, last]
        ].tolist()
        assert packing.row[sequence, last] == end - 1
        assert (own[: end - start] if causal else own) == list(range(start, end))
        assert packing.group_queries.ravel()[packing.query_slot[query]] == query
        assert (
            packing.group_sequence[packing.query_slot[query] // packing.group_queries.shape[1]]
            == sequence
        )


@quick
@given(LOGS, st.booleans())
def test_a_query_sees_the_last_of_its_users_strictly_earlier_rows_and_no_others(rows, causal):
    batcher, targets = replace(tiny.shop().batcher(rows), causal=causal), scored(rows)
    search = batcher.for_search(batcher.histories.history_end(targets))
    training = batcher.for_targets(targets, None), batcher.for_rollouts(targets, None)
    number = {item: int(item[1:]) for item in ITEMS[:4]}
    for query, target in enumerate(targets):
        history = [number.get(rows[row].item, 20) for row in history_of(rows, target)]
        assert items_seen(search, query) == history[-MAX_HISTORY:]
        for batch in training:
            seen = items_seen(batch, query)
            assert seen == history[-len(seen) :]
            assert len(seen) == len(history) or MAX_HISTORY / 2 <= len(seen) <= MAX_HISTORY


@quick
@given(LOGS)
def test_own_items_are_the_distinct_items_of_the_whole_history_newest_first(rows):
    histories, targets = tiny.shop().batcher(rows).histories, scored(rows)
    own = history_items(histories, histories.history_end(targets), limit=100)
    for request, target in enumerate(targets):
        newest = {rows[row].item: row for row in history_of(rows, target)}
        assert own.row[own.request == request].tolist() == sorted(newest.values(), reverse=True)


@quick
@given(LOGS)
def test_a_target_is_reachable_if_it_is_in_the_catalogue_or_the_history(rows):
    batcher, targets = replace(tiny.shop().batcher(rows), counted_only=False), scored(rows)
    batch = batcher.for_targets(targets, mask_seed=3)
    for query, target in enumerate(targets):
        item, slot = rows[target].item, batch.targets.candidate[query]
        had = item in [rows[row].item for row in history_of(rows, target)]
        assert batch.targets.reachable[query] == (had or not item.startswith("new"))
        assert slot >= 0 or not had
        if slot >= 0:
            assert batch.candidates.source[slot] == batcher.histories.item[target]
            assert batch.candidates.request[slot] == batch.query_request[query]
            assert batch.candidates.item[slot] == batch.targets.item[query]


@pytest.mark.parametrize(("backbone", "first"), [("compact", False), ("tiger", True)])
def test_a_backbone_that_reads_counts_is_not_trained_on_an_item_before_it_has_one(backbone, first):
    rows = [Row(f"u{user}", user, "i0") for user in range(8)]
    rows += [Row("u0", 30, "i1"), Row("u1", 60, "i1")]
    context = tiny.shop(backbone, False, rows=tuple(rows)).context
    batch = context.batcher.for_targets(context.rows(Role.PRETRAINING), mask_seed=1)
    assert batch.targets.reachable.tolist() == [first, True]


@quick
@given(LOGS)
def test_a_habit_halves_every_two_and_every_eight_visits(rows):
    rows = [row._replace(weight=(1.0, 1.0 + row.hour)) for row in rows]
    histories = tiny.shop().batcher(rows).histories
    scale = histories.item_index.weight_scale
    for index, row in enumerate(rows):
        visits = sorted({other.hour for other in rows if other.user == row.user})
        expected = sum(
            np.outer(
                0.5 ** ((visits.index(row.hour) - visits.index(other.hour)) / np.array([2, 8])),
                [1, *(other.weight / scale)],
            )
            for other in rows[: index + 1]
            if (other.user, other.item) == (row.user, row.item)
        )
        assert histories.user_item.decayed_counts[index] == pytest.approx(
            np.log1p(expected), rel=2e-3
        )


def test_a_batch_holds_nothing_of_the_requests_time_basket_or_user_id():
    history = [Row("a", 91, "i03"), Row("a", 92, "new-a", "buy"), Row("a", 92, "i05")]
    renamed = [row._replace(user="z") for row in history]
    first = tiny.shop().batcher([*history, Row("a", 93, "i01")])
    second = tiny.shop().batcher([*renamed, Row("z", 400, "i03", "buy"), Row("z", 400, "i09")])
    batches = [
        batcher.for_search(batcher.histories.history_end(np.array([row])))
        for batcher, row in ((first, 3), (second, 4))
    ]
    # `source` only names the items in the log's own numbers.
    before, after = (b._replace(candidates=b.candidates._replace(source=0)) for b in batches)
    assert_close(after, before, rtol=0, atol=0)


def test_training_hides_a_few_known_items_from_encoder_and_pointer_alike():
    shop = tiny.shop()
    batcher, size = shop.batcher(Row(f"u{u}", h, "i07") for u in range(2000) for h in (1, 2)), 20
    rows = np.arange(1, 4000, 2)
    batch = batcher.for_targets(rows, mask_seed=1)
    hidden = batch.item.flatten()[batch.last] == size
    assert 0 < hidden.float().mean() < 0.3
    assert torch.equal(batch.targets.item, torch.where(hidden, size, 7))
    assert batch.targets.reachable.all()
    assert not torch.equal(
        batcher.for_targets(rows, mask_seed=10**9).targets.item, batch.targets.item
    )
    assert (batcher.for_search(rows).item == 7).all()


@pytest.mark.parametrize(("ids", "kept"), [((3, 4), 12), ((2, 5), 5)])
def test_the_newest_unknown_items_get_the_temporary_ids_that_there_are(ids, kept):
    shop = tiny.shop(ids=ids)
    batcher = shop.batcher(Row("a", hour, f"new-{hour:02}") for hour in range(12))
    spelled = tiny.candidate_ids(shop, batcher.for_search(np.array([12])))
    assert sorted(spelled)[20:] == batcher.histories.item[-kept:].tolist()
    assert len(set(spelled.values())) == len(spelled)
