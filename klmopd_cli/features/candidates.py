"""What a request can point at: its history's distinct items, and items suggested by them."""

from typing import NamedTuple

import numpy as np

from klmopd_cli.data.ragged import best_per_group, rank_in_run, run_heads, spread, stable_order
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_statistics import TRENDING_RATE, ItemStatistics

LOOKBACK_PER_COPY = 8  # rows searched for distinct items, which bounds the cost of a request
SOURCES = 16  # the newest history items suggest their neighbours
AFFINITY_PRIORITY = 0.25  # beside 1 for the affinity that favours the newest sources
# A trending item with this share of the recent rows comes before every neighbour. Where even the
# best-sellers are rarer, they only fill the room that neighbours leave.
COMMON_SHARE = 1e-3
COMMON_PRIORITY = 1e3


class HistoryItems(NamedTuple):
    """Each request's distinct items, newest first."""

    request: np.ndarray  # [history item]
    row: np.ndarray  # [history item] its last row in the history
    rank: np.ndarray  # [history item]


class Candidates(NamedTuple):
    """The history items come first, in their order, and then the suggestions."""

    history: HistoryItems
    known: np.ndarray  # [history item] whether the model may treat it as a catalogue item
    request: np.ndarray  # [candidate]
    item: np.ndarray  # [candidate] as `Histories.item` numbers it
    # [candidate] sums over the sources that have it as a neighbour
    recent_affinity: np.ndarray  # of affinity / (1 + the source's rank)
    affinity: np.ndarray
    source_count: np.ndarray


def history_items(histories: Histories, ends: np.ndarray, limit: int) -> HistoryItems:
    lengths = np.minimum(ends - histories.user_start(ends - 1), limit * LOOKBACK_PER_COPY)
    request, negated_row = spread(-ends + 1, lengths)  # counting up from there goes back in time
    row = -negated_row
    last = np.flatnonzero(histories.user_item.following[row] >= ends[request])
    rank = rank_in_run(request[last])
    kept = last[rank < limit]
    return HistoryItems(request[kept], row[kept], rank[rank < limit])


def with_suggestions(
    histories: Histories,
    statistics: ItemStatistics,
    snapshot: np.ndarray,
    history: HistoryItems,
    known: np.ndarray,
    count: int,
) -> Candidates:
    """Adds up to `count` items to each request: co-visited, and trending ones."""
    own_item = histories.item[history.row]
    sources = np.flatnonzero(known & (history.rank < SOURCES))
    lookup = (snapshot[history.request[sources]], statistics.link_row[own_item[sources]])
    strength = statistics.affinity[lookup].astype(np.float32)  # [source, neighbour]
    links = np.flatnonzero(strength)
    source, strength = sources[links // strength.shape[1]], strength.ravel()[links]
    trending = statistics.trending[snapshot, : count // 2]  # [request, trending]

    # Three lists of (request, item), merged: history items, their neighbours, trending items.
    trending_request = np.repeat(np.arange(len(snapshot)), trending.shape[1])
    request = np.concatenate([history.request, history.request[source], trending_request])
    item = np.concatenate(
        [own_item, statistics.neighbours[lookup].ravel()[links], trending.ravel()]
    )
    key = request * (int(item.max()) + 1) + item
    order = stable_order(key)
    heads = run_heads(key[order])
    merged = np.empty_like(order)  # [entry] its distinct pair
    merged[order] = np.cumsum(heads) - 1
    entry = order[heads]  # [pair] its first entry, so a history item's own, as the sort is stable

    of_history, linked, of_trending = np.split(merged, np.cumsum([len(own_item), len(links)]))
    recent_affinity, affinity, source_count = (
        np.bincount(linked, amount, len(entry)).astype(np.float32)
        for amount in (strength / (1 + history.rank[source]), strength, None)
    )
    priority = recent_affinity + affinity * AFFINITY_PRIORITY
    rate = statistics.rates[snapshot[:, None], trending, TRENDING_RATE]  # the items' mean is 1
    is_common = rate > len(statistics.link_row) * COMMON_SHARE
    priority[of_trending] += COMMON_PRIORITY * is_common.ravel()
    others = np.flatnonzero(entry >= len(own_item))
    best = others[best_per_group(request[entry[others]], priority[others], count)]
    chosen = np.concatenate([of_history, best])
    sums = (each[chosen] for each in (recent_affinity, affinity, source_count))
    return Candidates(history, known, request[entry[chosen]], item[entry[chosen]], *sums)
