"""Every feature of one small history, worked out by hand."""

from math import log, log1p

import numpy as np
import pyarrow as pa
import pytest

from klmopd_cli.data.items import ALWAYS
from klmopd_cli.features.candidates import history_items, with_suggestions
from klmopd_cli.features.counting import measure_items
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_content import ItemContent
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.features.pointer_features import (
    CANDIDATE_FEATURES,
    REQUEST_FEATURES,
    CandidateView,
    columns,
    describe,
)
from tests.tiny import HOUR, Row, log_of

# Four visits. The revenue's median is 2, so the relative weights of the purchases are 3 and 1.
ROWS = [
    Row("u", 0, "a", "view", (1.0, 0.0)),
    Row("u", 2, "b", "view", (1.0, 0.0)),
    Row("u", 6, "a", "buy", (0.0, 6.0)),
    Row("u", 12, "b", "buy", (0.0, 2.0)),
]
INDEX = ItemIndex(pa.array(list("abcdef")), ("buy", "view"), np.array([1.0, 2.0]))
A, B, C, D, E, F = range(6)


def statistics(trending_rate=0.0):
    """`b` leads to `c` and `a`, and `a` to `d`, `c` and `e`. `f` is trending."""
    neighbours, affinity = np.zeros((1, 7, 3), int), np.zeros((1, 7, 3))
    neighbours[0, B], affinity[0, B] = [C, A, 0], [0.5, 0.25, 0]
    neighbours[0, A], affinity[0, A] = [D, C, E], [0.75, 0.5, 0.125]
    rates = np.zeros((1, 6, 6))
    rates[0, F, 1], rates[0, :, 3] = trending_rate, 1
    item_features = np.arange(7)[None, :, None] + np.arange(12) / 100
    cuts, trending = np.array([15 * HOUR]), np.array([[F]])
    # In both kinds of vector, `b` points east, `a` north, and `c` between them.
    vectors = np.zeros((7, 2), np.int8)
    vectors[[B, A, C]] = [127, 0], [0, 127], [76, 102]
    similar, cosine = np.zeros((6, 1), int), np.zeros((6, 1), np.float16)
    similar[A], cosine[A] = C, 0.5
    content = ItemContent(vectors[:, ::-1], similar, cosine, np.full(6, ALWAYS))
    tables = np.arange(6), neighbours, affinity.astype(np.float16), 0
    further = (affinity / 4).astype(np.float16), vectors[None], np.zeros(1), False, content
    return ItemStatistics(cuts, rates, item_features, trending, *tables, *further)


def view_of(suggestions, measured, known=(True, True)):
    histories, ends, snapshot = Histories(log_of(ROWS), INDEX), np.array([4]), np.array([0])
    own = history_items(histories, ends, limit=9)
    found = with_suggestions(histories, measured, snapshot, own, np.array(known), suggestions)
    return CandidateView(histories, ends, found, measured, snapshot)


def features(table, view, rows):
    described = describe(table, view, rows)
    return {name: described[:, span] for name, span in columns(table, INDEX).items()}


def scaled(count):
    return log1p(count) / 3


def decayed(*counts):
    """For the half-lives 2 and 8, from each column's (amount, visits ago) pairs."""
    return [
        log(sum(amount * 0.5 ** (ago / half_life) for amount, ago in column) + 0.05) / 2
        for half_life in (2, 8)
        for column in counts
    ]


# Twice those of `c` with `b`, with `b + a / 2`, and with `b + a`.
COSINES = np.array([76, (76 + 102 / 2) / 1.25**0.5, (76 + 102) / 2**0.5]) * 2 / 127
# For `b`, `a`, and the suggestion `c`.
CANDIDATES = {
    "in history": [[1], [1], [0]],
    "share of visits": [[2 / 5 * 2], [2 / 5 * 2], [0]],
    "newer items": [[0], [scaled(1)], [0]],
    "visits since": [[0], [scaled(1)], [0]],
    "visits between its last two": [[scaled(2)], [scaled(2)], [0]],
    "visits since first": [[scaled(2)], [scaled(3)], [0]],
    "time since": [[0], [scaled(6 * 4)], [0]],
    "time since first": [[scaled(10 * 4)], [scaled(12 * 4)], [0]],
    "last event": [[1, 0], [1, 0], [0, 0]],
    "totals": [np.log1p([2, 1, 1, 1, 1]), np.log1p([2, 1, 1, 1, 3]), [0] * 5],
    "last weights": [[0, log(2)], [0, log(4)], [0, 0]],
    "recent affinity": [[0], [log1p(8 * 0.25)], [log1p(8 * (0.5 + 0.5 / 2))]],
    "affinity": [[0], [log1p(4 * 0.25)], [log1p(4 * (0.5 + 0.5))]],
    "co-visited sources": [[0], [log(2)], [log(3)]],
    "item features": [item + np.arange(12) / 100 for item in (B, A, C)],
    "decayed counts": [
        decayed([(1, 0), (1, 2)], [(1, 2)], [(1, 0)]),
        decayed([(1, 1), (1, 3)], [(1, 3)], [(3, 1)]),
        [0] * 6,
    ],
    "mean weights": [[log(0.6) / 2, log(0.6) / 2], [log(0.6) / 2, log(1.6) / 2], [0, 0]],
    "in last visit": [[1], [0], [0]],
    "last affinity": [[0], [log1p(8 * 0.25)], [log1p(8 * 0.5)]],
    "forward affinity": [[0], [log1p(8 * 0.25 / 4)], [log1p(8 * (0.5 + 0.5 / 2) / 4)]],
    "co-visit cosines": [[0] * 3, [0] * 3, COSINES],
    "recent likeness": [[0], [0], [log1p(4 * 0.5**3 / 2)]],
    "likeness": [[0], [0], [log1p(0.5**3)]],
    "content cosines": [[0] * 3, [0] * 3, COSINES],
}
REQUEST = {
    "rows": [scaled(4)],
    "visits": [scaled(3)],
    "distinct items": [scaled(2)],
    "length in time": [scaled(12 / 4)],
    "time away": [scaled(3)],
    "items in last visit": [scaled(1)],
    "mean weights": [log1p(2 / 4), log1p(4 / 4)],
    "last event": [1, 0],
    "last gap": [scaled(1 + 15)],  # six hours are between 2 ** 14 and 2 ** 15 seconds
}


@pytest.mark.parametrize("name", CANDIDATE_FEATURES)
def test_a_candidate_s_feature(name):
    found = features(CANDIDATE_FEATURES, view_of(1, statistics()), 3)
    assert found[name] == pytest.approx(np.array(CANDIDATES[name]), abs=2e-3)


@pytest.mark.parametrize("name", REQUEST_FEATURES)
def test_a_request_s_feature(name):
    found = features(REQUEST_FEATURES, view_of(1, statistics()), 1)
    assert found[name][0] == pytest.approx(np.array(REQUEST[name]), abs=2e-3)


def test_a_masked_item_has_the_features_of_an_unknown_one_and_suggests_nothing():
    view = view_of(1, statistics(), known=(False, True))
    assert view.candidates.item.tolist() == [B, A, D]
    assert features(CANDIDATE_FEATURES, view, 3)["item features"][:, 0].tolist() == [6, A, D]


@pytest.mark.parametrize(
    ("count", "trending_rate", "suggested"),
    [
        # Priorities: c 0.75 + 1 / 4, d 0.375 + 0.75 / 4, e 0.0625 + 0.125 / 4, and f none.
        (4, 0.0, [C, D, E, F]),
        (2, 0.0, [C, D]),
        (2, 1.0, [F, C]),  # a sixth of the recent rows is far more than a thousandth
    ],
)
def test_the_strongest_neighbours_are_suggested_after_common_trending_items(
    count, trending_rate, suggested
):
    assert view_of(count, statistics(trending_rate)).candidates.item.tolist() == [B, A, *suggested]


def test_an_item_s_features_are_its_popularity_repeats_and_weights():
    measured = measure_items(Histories(log_of(ROWS), INDEX), with_neighbours=False)
    popularity, others = np.split(measured.item_features[-1].astype(float), [6], axis=1)
    # `a` has 2 rows, 1 repeat, 1 click and 1 purchase, whose weight 3 is capped at the next, 1.
    assert others[A] == pytest.approx([scaled(2), 4 * 1 / 5, 2 / 5, 2 / 5, 0, 0], abs=2e-3)
    assert others[C].tolist() == others[-1].tolist() == [0] * 6
    # At the shortest half-life only the newest row counts, and the two items' mean rate is 1.
    assert popularity[[A, B], 0] == pytest.approx([log(0.1) / 2, log(2.1) / 2], abs=2e-3)
