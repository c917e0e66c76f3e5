import math

import pandas as pd
import pyarrow as pa
import pytest

from klmopd_cli.evaluation import lists
from klmopd_cli.evaluation.lists import TopKOptions, top_items
from klmopd_cli.models import sizes
from tests import tiny
from tests.tiny import Row

HISTORIES = {
    "a": ["i03", "new-a", "i11", "i03", "new-b"],
    "b": ["new-c"],
    "c": [f"i{number:02}" for number in range(20)],  # longer than the encoder reads
    "d": ["i05", "i06"],
}
ROWS = [Row(user, 91 + n, item) for user, had in HISTORIES.items() for n, item in enumerate(had)]
ONLY = ["i03", "i04", "i06", "i17", "new-a", "new-c", "nowhere"]
SHOPS = [{}, {"copy_history": False}, {"max_copies": 2}]


def listed(shop, options):
    return pd.concat(top_items(shop.model(), shop.factory, tiny.log_of(ROWS), options))


def brute_force(shop, exclude_seen, only):
    """Per user, the allowed candidates and their log-masses, best first."""
    model, batcher = shop.model(), shop.batcher(ROWS)
    log = batcher.histories.log
    names = shop.factory.item_index.item_ids.to_pylist() + log.item_ids.to_pylist()
    for (user, had), end in zip(HISTORIES.items(), log.offsets[1:], strict=True):
        masses = {names[i]: m for i, m in tiny.one_by_one(model, shop, batcher, end).items()}
        allowed = {*masses} & {*(masses if only is None else only)} - {*had * exclude_seen}
        scores = {item: math.log(sum(masses[item])) for item in allowed}
        yield user, dict(sorted(scores.items(), key=lambda pair: -pair[1]))


@pytest.mark.parametrize("settings", SHOPS, ids=str)
@pytest.mark.parametrize("only", [None, ONLY])
@pytest.mark.parametrize("exclude_seen", [False, True])
def test_lists_are_the_best_allowed_candidates(settings, only, exclude_seen, monkeypatch):
    monkeypatch.setattr(lists, "BLOCK_BATCHES", 3)
    monkeypatch.setattr(sizes, "SEARCH_FLOATS", 1)  # one user in a batch
    shop = tiny.shop(**settings)
    # Barred items take no room, so a beam as wide as the allowed ones is exact.
    options = TopKOptions(6, 6 if only else 22, exclude_seen, only and pa.array(only))
    found = listed(shop, options)
    for user, scores in brute_force(shop, exclude_seen, only):
        own = found[found.user == user]
        assert own.item.tolist() == list(scores)[:6]
        assert own["rank"].tolist() == list(range(1, len(own) + 1))
        assert own.score.tolist() == pytest.approx(list(scores.values())[:6], abs=1e-3)


@pytest.mark.parametrize("filters", [{"exclude_seen": True}, {"only": pa.array(ONLY)}])
def test_a_filter_changes_no_score(filters):
    plain, filtered = (listed(tiny.shop(), TopKOptions(30, 30, **each)) for each in ({}, filters))
    both = filtered.merge(plain, on=["user", "item"])
    assert len(plain) > len(both) == len(filtered) > 0
    assert both["score_x"].tolist() == pytest.approx(both["score_y"].tolist(), abs=1e-5)


def test_asking_for_more_than_there_are_gives_each_candidate_once():
    found = listed(tiny.shop(), TopKOptions(1000, 1000))
    assert found.groupby("user").size().to_dict() == {"a": 22, "b": 21, "c": 20, "d": 20}
    assert not found.duplicated(["user", "item"]).any()


def test_nothing_is_listed_when_nothing_is_allowed():
    assert listed(tiny.shop(), TopKOptions(5, 5, only=pa.array(["nowhere"]))).empty
