"""Baselines with an item table: content, items without rows, and their launch times."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klmopd_cli.baselines import item_knn, reranker
from klmopd_cli.baselines.candidates import Retriever
from klmopd_cli.baselines.fitting import fit_baseline
from klmopd_cli.features.histories import HOUR
from tests import tiny
from tests.baselines.preparing import listed, prepared, recall
from tests.tiny import Row

BLIND = ("popular", "recent", "frequent", "als", "sasrec")  # to content
LEAST = [Row("a", 0, "a"), Row("a", 1, "b"), Row("a", 3, "a"), Row("a", 5, "c"), Row("a", 6, "b")]


def sequels():
    """Each user has a book and then its sequel, which nobody else has."""
    chance, log, items = random.Random(0), [], {}
    for user in range(800):
        hour = chance.randrange(99)
        log += [Row(f"u{user}", hour, f"{user}-first"), Row(f"u{user}", hour + 1, f"{user}-next")]
        items[f"{user}-first"] = f"author{user}", None
        items[f"{user}-next"] = f"author{user}", hour + 1
    return prepared(log, k=1, exclude_seen=True, items=items)


@pytest.mark.parametrize("name", ["item-knn", "reranker"])
def test_content_finds_an_item_that_has_no_rows(name):
    rows, scored = sequels()
    assert not rows.counts[scored.histories.item[scored.rows]].any()
    assert recall(fit_baseline(name, rows), scored, 1, exclude_seen=True) > 0.9


def test_the_weight_of_content_falls_where_it_misleads():
    chance, log = random.Random(0), []
    for user in range(160):
        hours = chance.sample(range(100), 8)
        log += [Row(f"u{user}", hour, f"{user % 8}-{chance.randrange(5)}") for hour in hours]
    scores = []
    for part in (0, 2):  # the text names the club that its users keep to, or cuts across clubs
        items = {row.item: (f"word{row.item[part]}", None) for row in log}
        rows, scored = prepared(log, items=items)
        ranker = fit_baseline("item-knn", rows)
        found = next(ranker.retriever.batches(scored.histories, scored.ends, 5, False))
        alike = found._replace(similarity=found.similarity + np.array([0, 0, 0, 1, 1], "f"))
        scores.append(np.mean(ranker.score(alike) - ranker.score(found)))
    assert scores[0] > 2 * scores[1]


def test_the_trees_read_cosines_with_the_newest_item_and_with_all():
    log = [Row("u", 0, "red"), Row("u", 1, "blue"), Row("u", 2, "blue"), Row("u", 95, "red")]
    items = {"red": ("red", None), "blue": ("blue", None), "navy": ("blue", None)}
    rows, scored = prepared(log, (2, 90), items=items)
    (found,) = Retriever(rows, -1).batches(scored.histories, scored.ends, 5, True)
    assert scored.histories.item_ids(found.item).to_pylist() == ["navy"]
    _, content = reranker._cosines(found)
    # The history is blue, blue + red / 2, and blue + red. Words are nearly orthogonal.
    assert content[0] == pytest.approx([1, 1 / np.sqrt(1.25), 1 / np.sqrt(2)], abs=0.07)


@settings(tiny.quick, max_examples=8)
@given(
    tiny.logs("abc", "abcdefg", LEAST),
    st.lists(st.none() | st.integers(4, 9), min_size=9, max_size=9),
    st.sampled_from([(2, 5), None]),
    st.booleans(),
)
def test_no_item_is_listed_early_or_without_a_reason(log, hours, cuts, exclude_seen):
    items = {item: ("mug", hour) for item, hour in zip("abcdefghi", hours, strict=True)}
    rows, scored = prepared(log, cuts, 12, exclude_seen, items=items | {"j": ("", None)})
    counted = set(rows.past.log.item_ids.to_pylist())
    users = scored.histories.log.user_ids.take(scored.user).to_pylist()
    for name in (*BLIND, "item-knn", "reranker"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(item_knn, "MIN_REQUESTS", 1)
            patch.setattr(reranker, "MIN_HITS", 1)
            ranker = fit_baseline(name, rows)
        lists = listed(ranker, scored.histories, scored.ends, 12, exclude_seen)
        for user, now, found in zip(users, scored.time // HOUR, lists, strict=True):
            seen = {row.item for row in log if row.user == user and row.hour < now}
            launched = {item for item, (_, hour) in items.items() if (hour or 0) <= now}
            allowed = counted | (launched & seen if name in BLIND else launched)
            barred = seen if exclude_seen else set()
            assert counted - barred <= set(found) <= allowed - barred, name
