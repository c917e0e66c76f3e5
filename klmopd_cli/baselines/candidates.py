"""What `item-knn` and `reranker` choose from: a user's own items, similar and trending ones."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.neighbours import Neighbours
from klmopd_cli.baselines.requests import Sample, chunks, lists_of
from klmopd_cli.data.ragged import best_per_group, run_heads, spread, stable_order
from klmopd_cli.features.candidates import HistoryItems, history_items
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_statistics import HALF_LIVES, RATE_FLOOR, TRENDING_RATE
from klmopd_cli.features.user_item import decay

OWN, SIMILAR, TRENDING = 300, 60, 100  # candidates of each kind for one request
SOURCES = 40  # the newest own items suggest their neighbours
# A source counts (1 + its rank) ** -this. Visits tell of the moment, and users of lasting taste.
SOURCE_DECAYS = (0.75, 0.0)
BY_USER_PRIORITY = 0.25  # beside 1 for `by_visit`, whose sources together count about a quarter


class Candidates(NamedTuple):
    """Distinct pairs of a request and an item, grouped by request."""

    retriever: "Retriever"
    histories: Histories
    ends: np.ndarray  # [request]
    request: np.ndarray  # [candidate]
    item: np.ndarray  # [candidate] as `Histories.item` numbers it
    row: np.ndarray  # [candidate] its last row in the history, or -1
    frequency: np.ndarray  # [candidate, 3] see `frequencies`
    similarity: np.ndarray  # [candidate, table of neighbours] summed over the sources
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
    """Finds candidates from one snapshot of the item statistics, and no later row of the past."""

    def __init__(self, rows: TrainingRows, snapshot: int) -> None:
        statistics = rows.statistics
        self.item_features = statistics.item_features[snapshot]
        self._neighbours = Neighbours.of(rows.past, statistics.rows_of(rows.past, snapshot))
        rates, by_objective = np.hsplit(statistics.rates[snapshot], [len(HALF_LIVES)])
        rates = np.column_stack([rates, (by_objective * rows.importance).sum(axis=1)])
        # [item + 1, rate] the last row is an unknown item's
        self._trend = np.log(np.pad(rates, ((0, 1), (0, 0))) + RATE_FLOOR, dtype=np.float32)
        # An item that nobody has had yet is in the catalogue only because someone will.
        counted = np.flatnonzero(rates.any(axis=1))
        heat = rates[counted, TRENDING_RATE] + rates[counted, -1]
        self._trending = counted[np.argsort(-heat, kind="stable")]

    def batches(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool
    ) -> Iterator[Candidates]:
        """The requests in order, each with `k` candidates or more if so many items have a row."""
        trending = max(TRENDING, k)
        for chunk in chunks(histories, ends, OWN + SIMILAR + trending):
            yield self._candidates(histories, chunk, trending, exclude_seen)

    def _candidates(
        self, histories: Histories, ends: np.ndarray, trending: int, exclude_seen: bool
    ) -> Candidates:
        size, span = len(histories.item_index), histories.item_span
        own = history_items(histories, ends, len(histories.log) if exclude_seen else OWN)
        own_item = histories.item[own.row]
        by_visit, by_user = self._similarities(own, own_item, len(ends))
        linked = (by_visit + by_user * BY_USER_PRIORITY).tocoo()
        priority = linked.data * np.exp(self._trend[linked.col, TRENDING_RATE] / 2)
        similar = best_per_group(linked.row, priority, SIMILAR)
        lengths = np.full(len(ends), trending)
        if exclude_seen:
            lengths += np.bincount(own.request)
        asking, place = spread(np.zeros_like(ends), np.minimum(lengths, len(self._trending)))

        request = np.concatenate([own.request, linked.row[similar], asking])
        item = np.concatenate([own_item, linked.col[similar], self._trending[place]])
        order = stable_order(request * span + item)
        first = order[run_heads(request[order], item[order])]  # an own item's entry, if it is one
        if exclude_seen:
            first = first[first >= len(own_item)]
        request, item = request[first], item[first]
        row = np.append(own.row, -1)[np.minimum(first, len(own_item))]

        similarity, known = np.zeros((len(item), 2), np.float32), np.flatnonzero(item < size)
        if len(known):
            cells = request[known], item[known]
            similarity[known] = np.column_stack([by_visit[cells], by_user[cells]])
        frequency = np.zeros((len(item), 3), np.float32)
        frequency[row >= 0] = frequencies(histories, row[row >= 0], ends[request[row >= 0]])
        trend = self._trend[np.minimum(item, size)]
        return Candidates(self, histories, ends, request, item, row, frequency, similarity, trend)

    def _similarities(
        self, own: HistoryItems, item: np.ndarray, requests: int
    ) -> Iterator[sparse.csr_array]:
        """`[request, item]` for each table of neighbours."""
        shape = requests, self._neighbours.by_visit.shape[0]
        is_source = (own.rank < SOURCES) & (item < shape[1])
        cells, rank = (own.request[is_source], item[is_source]), own.rank[is_source]
        for table, exponent in zip(self._neighbours, SOURCE_DECAYS, strict=True):
            sources = sparse.csr_array(((1.0 + rank) ** -exponent, cells), shape, np.float32)
            yield (sources @ table).tocsc().tocsr()  # the quickest way to sort it for look-ups


def frequencies(histories: Histories, row: np.ndarray, end: np.ndarray) -> np.ndarray:
    """`[entry, 3]`: the count of the item of `row`, decayed fast, slowly and not at all."""
    features = histories.user_item
    left = decay(features.visit[end - 1] - features.visit[row])[..., 0]
    decayed = np.expm1(features.decayed_counts[row, :, 0], dtype=np.float32) * left
    return np.column_stack([decayed, np.expm1(features.totals[row, 0], dtype=np.float32)])
