"""What a request can point at: its own distinct items, and items suggested by them."""

from typing import NamedTuple

import numpy as np

from klmopd_cli.data.histories import HABIT_HALF_LIVES, SECOND, Histories, Vocabulary, fading
from klmopd_cli.data.ragged import best_per_group, rank_in_run, run_heads, spread, stable_order
from klmopd_cli.data.statistics import ItemStatistics

LOOKBACK_PER_COPY = 8  # rows searched for distinct items, which bounds the cost of a request
SOURCES = 16  # the newest own items suggest their neighbours
COMMON = 1e-3  # an item's share of the recent rows
HOUR = 3600 * SECOND


class OwnItems(NamedTuple):
    """Each request's distinct items, newest first."""

    request: np.ndarray  # [own]
    row: np.ndarray  # [own] the item's last row in the history
    rank: np.ndarray  # [own]


class Slots(NamedTuple):
    request: np.ndarray  # [slot]
    item: np.ndarray  # [slot] as `Histories.item` numbers it
    features: np.ndarray  # [slot, feature]
    context: np.ndarray  # [request, feature]


def feature_counts(vocabulary: Vocabulary, statistics: ItemStatistics) -> tuple[int, int]:
    """Of a slot, and of a request."""
    objectives = len(vocabulary.weight_scale)
    own = 9 + 2 * len(vocabulary.event_names) + 2 * objectives
    habits = len(HABIT_HALF_LIVES) * (1 + objectives) + objectives + 1
    return own + 3 + statistics.traits.shape[2] + habits, 6 + objectives


def own_items(histories: Histories, ends: np.ndarray, limit: int) -> OwnItems:
    lengths = np.minimum(ends - histories.user_start(ends - 1), limit * LOOKBACK_PER_COPY)
    request, backwards = spread(-ends + 1, lengths)
    row = -backwards
    last = np.flatnonzero(histories.dealings.following[row] >= ends[request])
    rank = rank_in_run(request[last])
    kept = last[rank < limit]
    return OwnItems(request[kept], row[kept], rank[rank < limit])


def fill_slots(
    histories: Histories,
    statistics: ItemStatistics,
    ends: np.ndarray,
    snapshot: np.ndarray,
    own: OwnItems,
    known: np.ndarray,
    suggestions: int,
) -> Slots:
    """The own items come first, in their order. `known` says which of them the model may know."""
    size = len(histories.vocabulary)
    own_item = histories.item[own.row]
    request, item, ties = _suggest(statistics, snapshot, own, own_item, known, suggestions)

    described, totals = describe_own(histories, ends, own), _rows_and_weights(histories, own)
    habits = _describe_habits(histories, ends, own, totals)
    trait_row = np.minimum(item, size)
    trait_row[: len(known)][~known] = size
    trait_row += snapshot[request] * (size + 1)
    traits = statistics.traits.reshape(-1, statistics.traits.shape[2]).take(trait_row, axis=0)

    width = described.shape[1]
    last = width + 3 + traits.shape[1]
    features = np.zeros((len(item), last + habits.shape[1]), dtype=np.float32)
    features[: len(described), :width] = described
    features[:, width : width + 3] = np.log1p(ties * np.array([8, 4, 1], dtype=np.float32))
    features[:, width + 3 : last] = traits
    features[: len(habits), last:] = habits
    return Slots(
        request,
        item,
        features,
        _describe_requests(histories, statistics, ends, snapshot, own, totals),
    )


def _suggest(
    statistics: ItemStatistics,
    snapshot: np.ndarray,
    own: OwnItems,
    own_item: np.ndarray,
    known: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every slot's request and item, and three measures of its ties to the own items."""
    sources = np.flatnonzero(known & (own.rank < SOURCES))
    place = (snapshot[own.request[sources]], statistics.link_row[own_item[sources]])
    affinity = statistics.affinity[place].astype(np.float32)  # [source, neighbour]
    links = np.flatnonzero(affinity)
    source, affinity = sources[links // affinity.shape[1]], affinity.ravel()[links]
    trending = statistics.trending[snapshot, : count // 2]  # [request, trending]

    # Three lists of (request, item), merged: own items, their neighbours, trending items.
    request = np.concatenate(
        [own.request, own.request[source], np.repeat(np.arange(len(snapshot)), trending.shape[1])]
    )
    item = np.concatenate([own_item, statistics.neighbours[place].ravel()[links], trending.ravel()])
    key = request * (int(item.max()) + 1) + item
    order = stable_order(key)
    heads = run_heads(key[order])
    merged = np.empty_like(order)
    merged[order] = np.cumsum(heads) - 1
    entry = order[heads]  # an own item's entry comes first, as the sort is stable

    owned, linked = len(own_item), merged[len(own_item) : len(own_item) + len(links)]
    by_recency, by_affinity, by_count = (
        np.bincount(linked, amount, len(entry)).astype(np.float32)
        for amount in (affinity / (1 + own.rank[source]), affinity, None)
    )
    priority = by_recency + by_affinity / 4
    # Where even the best-sellers are rare, they only fill the room that neighbours leave.
    is_common = statistics.rates[snapshot[:, None], trending, 1] > len(statistics.link_row) * COMMON
    priority[merged[owned + len(links) :]] += 1e3 * is_common.ravel()
    others = np.flatnonzero(entry >= owned)
    best = others[best_per_group(request[entry[others]], priority[others], count)]
    chosen = np.concatenate([merged[:owned], best])
    ties = np.column_stack([by_recency[chosen], by_affinity[chosen], by_count[chosen]])
    return request[entry[chosen]], item[entry[chosen]], ties


def describe_own(histories: Histories, ends: np.ndarray, own: OwnItems) -> np.ndarray:
    """`[own, feature]`: when, how often and with what weights the user had the item."""
    dealings, time = histories.dealings, histories.log.time
    now, visits = time[ends - 1][own.request], dealings.visit[ends - 1][own.request]
    first, totals = dealings.first[own.row], dealings.totals.take(own.row, axis=0)
    since = visits - dealings.visit[own.row]
    spans = [
        own.rank,
        since,
        dealings.pause[own.row],
        visits - dealings.visit[first],
        (now - time[own.row]) / HOUR * 4,
        (now - time[first]) / HOUR * 4,
    ]
    events = np.arange(1, len(histories.vocabulary.event_names) + 1)
    return np.vstack(
        [
            np.ones(len(since)),
            np.expm1(totals[:, 0].astype(np.float32)).clip(max=visits + 1) / (visits + 2) * 2,
            np.log1p(np.array(spans, dtype=np.float32)) / 3,
            histories.event[own.row] == events[:, None],
            totals.T,
            np.log1p(histories.relative_weight(own.row)).T,
        ],
        dtype=np.float32,
    ).T


def _describe_habits(
    histories: Histories, ends: np.ndarray, own: OwnItems, totals: list[np.ndarray]
) -> np.ndarray:
    dealings = histories.dealings
    since = dealings.visit[ends - 1][own.request] - dealings.visit[own.row]
    faded = np.expm1(dealings.habits.take(own.row, axis=0).astype(np.float32)) * fading(since)
    rows, weights = totals
    logs = [np.log(faded.reshape(len(since), -1) + 0.05), np.log(weights / rows + 0.1)]
    return np.column_stack([*(each / 2 for each in logs), since == 0])


def _rows_and_weights(histories: Histories, own: OwnItems) -> list[np.ndarray]:
    """The user's totals with each own item: `[own, 1]` and `[own, objective]`."""
    columns = [0, *range(-len(histories.vocabulary.weight_scale), 0)]
    totals = histories.dealings.totals.take(own.row, axis=0)[:, columns]
    return np.split(np.expm1(totals.astype(np.float32)), [1], axis=1)


def _describe_requests(
    histories: Histories,
    statistics: ItemStatistics,
    ends: np.ndarray,
    snapshot: np.ndarray,
    own: OwnItems,
    totals: list[np.ndarray],
) -> np.ndarray:
    time, starts = histories.log.time, histories.user_start(ends - 1)
    amounts = [
        ends - starts,
        histories.dealings.visit[ends - 1],
        np.bincount(own.request, minlength=len(ends)),
        (time[ends - 1] - time[starts]) / HOUR / 4,
        # A history that ended well before the snapshot belongs to a user who has been away.
        np.maximum(statistics.cuts[snapshot] - time[ends - 1], 0) / HOUR,
    ]
    visit, firsts = histories.dealings.visit, np.flatnonzero(own.rank == 0)
    last_basket = np.add.reduceat(visit[own.row] == visit[ends - 1][own.request], firsts, dtype=int)
    rows, weights = (np.add.reduceat(each, firsts) for each in totals)
    sizes = np.log1p(np.array([*amounts, last_basket], dtype=np.float32).T) / 3
    return np.hstack([sizes, np.log1p(weights / rows)])
