"""Baselines under leave-one-out, where a row's time may be its position from the user's start."""

import random

import numpy as np
import pytest

from klmopd_cli.baselines import als, item_knn
from klmopd_cli.baselines.candidates import Retriever, Similarities
from klmopd_cli.baselines.fitting import fit_baseline
from klmopd_cli.baselines.requests import Sample
from klmopd_cli.baselines.vectors import held_out
from klmopd_cli.features import counting
from tests.baselines.preparing import prepared, recall
from tests.tiny import Row


def walks(users=240, items=24):
    """Each user walks forwards round a ring of items, for 5 to 12 steps."""
    chance, log = random.Random(0), []
    for user in range(users):
        start = chance.randrange(items)
        log += [Row(f"u{user}", n, f"i{(start + n) % items:02}") for n in range(5 + user % 8)]
    return log


def test_no_group_is_served_from_a_snapshot_that_holds_its_targets():
    """Items that one user has once can only be found by a statistic that holds the target."""
    rows, _ = prepared([row._replace(item=f"{row.user}-{row.hour}") for row in walks()], None)
    sample = Sample.of(rows, 10**6)
    assert list(item_knn.examples(rows, sample)) == []
    leaky = Retriever(rows, 0).batches(sample.requests.histories, sample.requests.ends, 5, False)
    assert next(leaky).weight_in(sample).any()


def test_a_small_sample_needs_few_snapshots():
    rows, _ = prepared(walks(), None)
    requests = Sample.of(rows, 30).requests
    assert len(requests.ends) == 30  # a group has about 20
    assert len(set(rows.statistics.snapshot_for(requests.histories, requests.ends))) <= 3


def test_the_held_out_rows_are_the_newest_of_some_users_of_every_length():
    rows, _ = prepared(walks(), None)
    log, (is_kept, sample) = rows.past.log, held_out(rows)
    held = np.flatnonzero(~is_kept)
    assert set(held) <= set(log.offsets[1:] - 1)
    assert 0.2 < len(held) / 240 < 0.4
    assert set(log.history_length[held]) == set(range(2, 10))
    users = sample.requests.histories.log.user_ids
    assert users.to_pylist() == log.user_ids.take(log.user[held]).to_pylist()


def test_als_counts_a_rows_age_back_from_its_users_last():
    log = [Row(user, n, f"i{n}") for user, length in (("a", 4), ("b", 6)) for n in range(length)]
    ages = als._ages(prepared(log, None)[0], np.arange(6))
    assert ages / counting.ROW_AGE == pytest.approx([1, 0, 3, 2, 1, 0])


def test_a_covisit_counts_as_forward_only_for_the_item_that_came_second():
    log = [Row("u", n, item) for n, item in enumerate("abcxy")]
    rows, _ = prepared([*log, Row("v", 0, "b")], None)
    (found,) = Retriever(rows, -1).batches(rows.past, np.array([4]), 5, True)
    assert rows.past.item_ids(found.item).to_pylist() == ["a", "c"]
    similarity = Similarities(*found.similarity.T)
    assert similarity.by_visit[0] == similarity.by_visit[1] > 0
    assert similarity.forward[0] == 0 < similarity.forward[1]


@pytest.mark.parametrize("name", ["item-knn", "sasrec"])
def test_it_learns_the_next_step(name):
    rows, scored = prepared(walks(), None, k=1, exclude_seen=True)
    assert recall(fit_baseline(name, rows), scored, 1, exclude_seen=True) > 0.9
