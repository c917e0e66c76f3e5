"""What `item-knn` and `reranker` choose from: a user's own items, similar and trending ones."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.neighbours import Neighbours
from klmopd_cli.baselines.requests import Sample, chunks, lists_of
from klmopd_cli.data.ragged import best_per_group, run_heads, spread, stable_order
from klmopd_cli.features.availability import is_available
from klmopd_cli.features.candidates import CONTENT_POWER, HistoryItems, history_items
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_statistics import HALF_LIVES, RATE_FLOOR, TRENDING_RATE
from klmopd_cli.features.user_item import decay

# Candidates of each kind for one request. Similar ones go by behaviour, and alike ones by content.
OWN, SIMILAR, ALIKE, TRENDING = 300, 60, 60, 100
SOURCES = 40  # the newest own items suggest their neighbours
# A source counts (1 + its rank) ** -this. Visits tell of the moment, users of lasting taste,
# and the order of two items of little but the next step.
MOMENT, TASTE, SEQUENCE = 0.75, 0.0, 2.0
BY_USER_PRIORITY = 0.25  # beside 1 for `by_visit`, whose sources together count about a quarter


class Similarities(NamedTuple):
    """`[request, item]`, each summed over the sources that have the item as a neighbour."""

    by_visit: sparse.csr_array
    by_user: sparse.csr_array
    forward: sparse.csr_array  # co-visits in which the item came after the source
    by_recent_content: sparse.csr_array
    by_content: sparse.csr_array


class Candidates(NamedTuple):
    """Distinct pairs of a request and an item, grouped by request."""

    retriever: "Retriever"
    histories: Histories
    ends: np.ndarray  # [request]
    request: np.ndarray  # [candidate]
    item: np.ndarray  # [candidate] as `Histories.item` numbers it
    row: np.ndarray  # [candidate] its last row in the history, or -1
    frequency: np.ndarray  # [candidate, 3] see `frequencies`
    similarity: np.ndarray  # [candidate, field of `Similarities`]
    trend: np.ndarray  # [candidate, half-life + 1] logs of its rates; the last is of joint weight

    def take(self, indices: np.ndarray) -> Self:
        retriever, histories, ends, *columns = self
        return type(self)(retriever, histories, ends, *(each[indices] for each in columns))

    def best(self, score: np.ndarray, count: int) -> Self:
        """Each request's highest scored, in order."""
        starts = np.flatnonzero(run_heads(self.request))
        lowest = np.repeat(np.minimum.reduceat(score, starts), np.diff(starts, append=len(score)))
        return self.take(best_per_group(self.request, score - lowest, count))

    def lists(self, score: np.ndarray, k: int) -> np.ndarray:
        best = self.best(score, k)
        return lists_of(best.request, best.item, len(self.ends), k)

    def weight_in(self, sample: Sample) -> np.ndarray:
        """`[candidate]`: the joint weight that listing it would earn."""
        scored, span = sample.requests, self.histories.item_span
        if not len(self.item):
            return np.zeros(0)
        cells = scored.request, self.histories.item[scored.rows]
        earned = sparse.csr_array((sample.weight, cells), (len(scored.ends), span))
        return earned[np.searchsorted(scored.ends, self.ends)[self.request], self.item]


class Retriever:
    """Finds candidates from one snapshot of the item statistics, and no row that it lacks."""

    def __init__(self, rows: TrainingRows, snapshot: int) -> None:
        statistics = self.statistics = rows.statistics
        snapshot = self.snapshot = snapshot % len(statistics.cuts)
        self._neighbours = Neighbours.of(rows.past, statistics.rows_of(rows.past, snapshot))
        rates, by_objective = np.hsplit(statistics.rates[snapshot], [len(HALF_LIVES)])
        rates = np.column_stack([rates, (by_objective * rows.importance).sum(axis=1)])
        # An item that nobody has had yet may be in the catalogue only because someone will.
        # So it is never filler, and only its content can suggest it.
        counted = np.flatnonzero(rates.any(axis=1))
        is_launching, launch_rate = statistics.launches(snapshot)
        self._has_rate = statistics.rates[snapshot].any(axis=1) | is_launching
        rates[is_launching] = launch_rate
        # [item + 1, ...] the last row is an unknown item's
        self.is_launching = np.append(is_launching, False)
        self._trend = np.log(np.pad(rates, ((0, 1), (0, 0))) + RATE_FLOOR, dtype=np.float32)
        heat = rates[counted, TRENDING_RATE] + rates[counted, -1]
        self._trending = counted[np.argsort(-heat, kind="stable")]

    def batches(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool
    ) -> Iterator[Candidates]:
        """The requests in order, each with `k` candidates or more if so many items have a row."""
        trending = max(TRENDING, k)
        for chunk in chunks(histories, ends, OWN + SIMILAR + ALIKE + trending):
            yield self._candidates(histories, chunk, trending, exclude_seen)

    def _candidates(
        self, histories: Histories, ends: np.ndarray, trending: int, exclude_seen: bool
    ) -> Candidates:
        size, span = len(histories.item_index), histories.item_span
        own = history_items(histories, ends, len(histories.log) if exclude_seen else OWN)
        own_item = histories.item[own.row]
        tables, time = self._similarities(own, own_item, len(ends)), histories.request_time(ends)
        similar = self._best(tables.by_visit + tables.by_user * BY_USER_PRIORITY, time, SIMILAR)
        alike = self._best(tables.by_content, time, ALIKE)
        lengths = np.full(len(ends), trending)
        if exclude_seen:
            lengths += np.bincount(own.request)
        asking, place = spread(np.zeros_like(ends), np.minimum(lengths, len(self._trending)))

        request, item = np.hstack(
            [(own.request, own_item), similar, alike, (asking, self._trending[place])]
        )
        order = stable_order(request * span + item)
        first = order[run_heads(request[order], item[order])]  # an own item's entry, if it is one
        if exclude_seen:
            first = first[first >= len(own_item)]
        available_from = self.statistics.content.available_from
        first = first[is_available(available_from, item[first], time[request[first]])]
        request, item = request[first], item[first]
        row = np.append(own.row, -1)[np.minimum(first, len(own_item))]

        similarity = np.zeros((len(item), len(tables)), np.float32)
        if len(known := np.flatnonzero(item < size)):
            cells = request[known], item[known]
            similarity[known] = np.column_stack([table[cells] for table in tables])
        frequency = np.zeros((len(item), 3), np.float32)
        frequency[row >= 0] = frequencies(histories, row[row >= 0], ends[request[row >= 0]])
        trend = self._trend[np.minimum(item, size)]
        return Candidates(self, histories, ends, request, item, row, frequency, similarity, trend)

    def _best(
        self, similarity: sparse.csr_array, time: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Requests and items. One that cannot be listed by `time` takes no other's place."""
        linked, available_from = similarity.tocoo(), self.statistics.content.available_from
        can_list = is_available(available_from, linked.col, time[linked.row])
        kept = np.flatnonzero(can_list & self._has_rate[linked.col])
        request, item = linked.row[kept], linked.col[kept]
        priority = linked.data[kept] * np.exp(self._trend[item, TRENDING_RATE] / 2)
        best = best_per_group(request, priority, count)
        return request[best], item[best]

    def _similarities(self, own: HistoryItems, item: np.ndarray, requests: int) -> Similarities:
        statistics, size = self.statistics, len(self._has_rate)
        is_source = (own.rank < SOURCES) & (item < size)
        distinct, source = np.unique(item[is_source], return_inverse=True)
        cells, rank = (own.request[is_source], source), own.rank[is_source]

        def summed(table: sparse.csr_array, exponent: float) -> sparse.csr_array:
            shape = requests, len(distinct)
            sources = sparse.csr_array(((1.0 + rank) ** -exponent, cells), shape, np.float32)
            return (sources @ table).tocsc().tocsr()  # the quickest way to sort it for look-ups

        link, content = (self.snapshot, statistics.link_row[distinct]), statistics.content
        forward = _table(statistics.neighbours[link], statistics.forward_affinity[link], size)
        likeness = _table(content.neighbours[distinct], content.cosine[distinct], size)
        likeness = likeness.power(CONTENT_POWER)
        return Similarities(
            summed(self._neighbours.by_visit[distinct], MOMENT),
            summed(self._neighbours.by_user[distinct], TASTE),
            summed(forward, SEQUENCE),
            summed(likeness, SEQUENCE),
            summed(likeness, MOMENT),
        )


def _table(neighbours: np.ndarray, strength: np.ndarray, items: int) -> sparse.csr_array:
    """`[source, item]`, from two arrays of `[source, neighbour]`."""
    links = np.nonzero(strength)
    entries = strength[links].astype(np.float32), (links[0], neighbours[links])
    return sparse.csr_array(entries, (len(neighbours), items))


def frequencies(histories: Histories, row: np.ndarray, end: np.ndarray) -> np.ndarray:
    """`[entry, 3]`: the count of the item of `row`, decayed fast, slowly and not at all."""
    features = histories.user_item
    left = decay(features.visit[end - 1] - features.visit[row])[..., 0]
    decayed = np.expm1(features.decayed_counts[row, :, 0], dtype=np.float32) * left
    return np.column_stack([decayed, np.expm1(features.totals[row, 0], dtype=np.float32)])
