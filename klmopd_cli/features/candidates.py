"""What a request can point at: its history's distinct items, and items suggested by them."""

from typing import NamedTuple

import numpy as np

from klmopd_cli.data.ragged import best_per_group, rank_in_run, run_heads, spread, stable_order
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_statistics import HALF_LIVES, TRENDING_RATE, ItemStatistics
from klmopd_cli.features.vectors import SOURCES

LOOKBACK_PER_COPY = 8  # rows searched for distinct items, which bounds the cost of a request
AFFINITY_PRIORITY = 0.25  # beside 1 for the affinity that favours the newest sources
# A trending item with this share of the recent rows comes before every neighbour. Where even the
# best-sellers are rarer, they only fill the room that neighbours leave.
COMMON_SHARE = 1e-3
COMMON_PRIORITY = 1e3
CONTENT_PRIORITY = 0.25  # of a neighbour with the same content and an average rate
SLOTS_PER_NEW_ITEM = 12  # new items have no co-visits, so some suggestions are kept for them
CONTENT_POWER = 3  # of the cosine, so that only close likenesses count


class HistoryItems(NamedTuple):
    """Each request's distinct items, newest first."""

    request: np.ndarray  # [history item]
    row: np.ndarray  # [history item] its last row in the history
    rank: np.ndarray  # [history item]


class LinkSums(NamedTuple):
    """`[candidate]` sums over the sources, the newest history items, that have it as a neighbour.

    The recent ones divide each term by 1 + the source's rank.
    """

    recent_affinity: np.ndarray
    affinity: np.ndarray
    source_count: np.ndarray
    last_affinity: np.ndarray  # of the newest source alone
    recent_forward_affinity: np.ndarray
    recent_likeness: np.ndarray  # of content
    likeness: np.ndarray


class Links(NamedTuple):
    source: np.ndarray  # [link] a history item
    item: np.ndarray  # [link]
    strength: np.ndarray  # [link]


class Candidates(NamedTuple):
    """The history items come first, in their order, and then the suggestions."""

    history: HistoryItems
    known: np.ndarray  # [history item] whether the model may treat it as a catalogue item
    request: np.ndarray  # [candidate]
    item: np.ndarray  # [candidate] as `Histories.item` numbers it
    is_new: np.ndarray  # [candidate] suggested for its content, and not yet counted
    sums: LinkSums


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
    """Adds up to `count` items to each request: co-visited, similar and trending ones."""
    own_item = histories.item[history.row]
    sources = np.flatnonzero(known & (history.rank < SOURCES))
    of_source = snapshot[history.request[sources]]
    covisited, forward = _covisited(statistics, sources, own_item[sources], of_source)
    similar, rate_factor, leads_to_new = _similar(statistics, sources, own_item[sources], of_source)
    trending = statistics.trending[snapshot, : count // 2]  # [request, trending]

    # Four lists of (request, item), merged. The history's own comes first.
    requests = [
        history.request,
        *(history.request[each.source] for each in (covisited, similar)),
        np.repeat(np.arange(len(snapshot)), trending.shape[1]),
    ]
    request = np.concatenate(requests)
    item = np.concatenate([own_item, covisited.item, similar.item, trending.ravel()])
    key = request * (int(item.max()) + 1) + item
    order = stable_order(key)
    heads = run_heads(key[order])
    merged = np.empty_like(order)  # [entry] its distinct pair
    merged[order] = np.cumsum(heads) - 1
    entry = order[heads]  # [pair] its first entry, so a history item's own, as the sort is stable
    bounds = np.cumsum([len(each) for each in requests[:-1]])
    of_history, of_covisited, of_similar, of_trending = np.split(merged, bounds)

    def total(pair: np.ndarray, amount: np.ndarray | None) -> np.ndarray:
        return np.bincount(pair, amount, len(entry)).astype(np.float32)

    rank, similar_rank = history.rank[covisited.source], history.rank[similar.source]
    recent_affinity = total(of_covisited, covisited.strength / (1 + rank))
    affinity = total(of_covisited, covisited.strength)
    priority = recent_affinity + affinity * AFFINITY_PRIORITY
    by_rank = 1 / (1 + similar_rank) + AFFINITY_PRIORITY
    priority += total(of_similar, similar.strength * rate_factor * by_rank * CONTENT_PRIORITY)
    rate = statistics.rates[snapshot[:, None], trending, TRENDING_RATE]  # the items' mean is 1
    is_common = rate > statistics.items_with_rows * COMMON_SHARE
    priority[of_trending] += COMMON_PRIORITY * is_common.ravel()
    others = np.flatnonzero(entry >= len(own_item))
    is_new = np.zeros(len(entry), dtype=bool)
    is_new[of_similar[leads_to_new]], is_new[of_history] = True, False
    new = np.flatnonzero(is_new)
    new = new[best_per_group(request[entry[new]], priority[new], count // SLOTS_PER_NEW_ITEM)]
    priority[new] += COMMON_PRIORITY
    best = others[best_per_group(request[entry[others]], priority[others], count)]
    chosen = np.concatenate([of_history, best])
    sums = (
        recent_affinity,
        affinity,
        total(of_covisited, None),
        total(of_covisited[rank == 0], covisited.strength[rank == 0]),
        total(of_covisited, forward / (1 + rank)),
        total(of_similar, similar.strength / (1 + similar_rank)),
        total(of_similar, similar.strength),
    )
    own_sums = LinkSums(*(each[chosen] for each in sums))
    pairs = request[entry[chosen]], item[entry[chosen]]
    return Candidates(history, known, *pairs, is_new[chosen], own_sums)


def _covisited(
    statistics: ItemStatistics, sources: np.ndarray, item: np.ndarray, snapshot: np.ndarray
) -> tuple[Links, np.ndarray]:
    """Also each link's forward affinity."""
    lookup = snapshot, statistics.link_row[item]
    affinity = statistics.affinity[lookup]  # [source, neighbour]
    kept = np.flatnonzero(affinity.view(np.int16))  # NumPy is slow with half floats
    tables = statistics.neighbours[lookup], affinity, statistics.forward_affinity[lookup]
    neighbour, strength, forward = (table.ravel()[kept] for table in tables)
    links = Links(sources[kept // affinity.shape[1]], neighbour, strength.astype(np.float32))
    return links, forward.astype(np.float32)


def _similar(
    statistics: ItemStatistics, sources: np.ndarray, item: np.ndarray, snapshot: np.ndarray
) -> tuple[Links, np.ndarray, np.ndarray]:
    """Also the root of each link's item's rate, as many are equally alike, and if it is new."""
    content = statistics.content
    source, place = np.nonzero(content.cosine[item].view(np.int16))
    neighbour, snapshot = content.neighbours[item[source], place], snapshot[source]
    rate = statistics.rates[snapshot, neighbour, len(HALF_LIVES) - 1]
    new = rate == 0
    is_launching = statistics.is_launching(snapshot[new], neighbour[new])
    rate[new] = statistics.launch_rate[snapshot[new]] * is_launching
    kept = np.flatnonzero(rate)
    source, cosine = source[kept], content.cosine[item[source], place][kept].astype(np.float32)
    links = Links(sources[source], neighbour[kept], cosine**CONTENT_POWER)
    return links, np.sqrt(rate[kept]), new[kept]
