"""Boosted trees that reorder the best candidates of `item-knn`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from klmopd_cli.baselines import item_knn
from klmopd_cli.baselines.candidates import Candidates
from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.requests import Sample
from klmopd_cli.data.ragged import rank_in_run, run_heads, run_starts
from klmopd_cli.evaluation.ranker import Ranker
from klmopd_cli.features.candidates import history_items
from klmopd_cli.features.histories import HOUR, Histories
from klmopd_cli.features.user_item import decay
from klmopd_cli.features.vectors import SOURCES, cosines_to_history

SHORTLIST = 80  # of the blend's candidates; 50 lost recall on validation, and 120 gained none
MIN_HITS = 1_000  # among the shortlists; trees that have seen fewer do no better than the blend
BLEND_SHARE = 0.25  # of the final score; it steadies trees that have seen few hits
# Small, damped trees, since only about one candidate in fifty is a target.
TREES = {
    "loss": "poisson",  # they estimate the joint weight that a candidate earns
    "max_iter": 120,
    "learning_rate": 0.07,
    "max_leaf_nodes": 16,
    "min_samples_leaf": 200,
    "l2_regularization": 30,
    "max_features": 0.3,
    "early_stopping": False,
    "random_state": 0,
}
RISING_FEATURES = 8  # more of the first ones never lowers the estimate


@dataclass(frozen=True)
class Reranker:
    blend: item_knn.ItemKnn
    trees: Any

    def top_k(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool
    ) -> np.ndarray:
        lists = []
        with threadpool_limits(1):
            for found in self.blend.retriever.batches(histories, ends, k, exclude_seen):
                found = found.best(self.blend.score(found), max(SHORTLIST, k))
                score = self.blend.score(found)
                if len(score):
                    estimate = np.log(self.trees.predict(_features(found, score)))
                    score = BLEND_SHARE * score + (1 - BLEND_SHARE) * estimate
                lists.append(found.lists(score, k))
        return np.concatenate(lists)


def fit(rows: TrainingRows) -> Ranker:
    sample = Sample.of(rows, item_knn.REQUESTS)
    examples = list(item_knn.examples(rows, sample))
    blend = item_knn.fit_on(rows, sample, examples)
    features, earned = [], []
    for found in examples:
        found = found.best(blend.score(found), max(SHORTLIST, rows.cutoff))
        found = found.take(np.isin(found.request, found.request[found.weight_in(sample) > 0]))
        features.append(_features(found, blend.score(found)))
        earned.append(found.weight_in(sample))
    if sum(map(np.count_nonzero, earned)) < MIN_HITS:
        return blend

    from sklearn.ensemble import HistGradientBoostingRegressor  # it takes a second to import

    table, target = np.concatenate(features), np.concatenate(earned)
    is_rising = np.arange(table.shape[1]) < RISING_FEATURES
    trees = HistGradientBoostingRegressor(monotonic_cst=is_rising.astype(int), **TREES)
    with threadpool_limits(1):  # more threads could round the sums in another way
        return Reranker(blend, trees.fit(table, target / target[target > 0].mean()))


def _features(found: Candidates, score: np.ndarray) -> np.ndarray:
    """`[candidate, feature]`, for candidates in the order of the blend's `score`."""
    histories, visit = found.histories, found.histories.user_item.visit
    last = found.ends[found.request] - 1
    item_features = found.retriever.statistics.item_features[found.retriever.snapshot]
    own = _own_features(histories, found.row[found.row >= 0], last[found.row >= 0])
    of_history = np.full((len(last), own.shape[1]), -1, np.float32)
    of_history[found.row >= 0] = own
    columns = [
        score,
        score - score[run_starts(run_heads(found.request))],
        -rank_in_run(found.request),
        found.similarity,
        *_cosines(found),
        found.frequency,
        of_history,
        found.trend[:, 0] - found.trend[:, 2],  # is it rising?
        item_features[np.minimum(found.item, len(histories.item_index))],
        last - histories.user_start(last),
        visit[last],
        histories.event[last],
        histories.gap_bucket(last),
    ]
    return np.column_stack(columns)


def _cosines(found: Candidates) -> Iterator[np.ndarray]:
    """`[candidate, profile]` with the history: of co-visit vectors, and of content if any."""
    histories, statistics = found.histories, found.retriever.statistics
    own = history_items(histories, found.ends, SOURCES)
    sources = np.full((len(found.ends), SOURCES), len(histories.item_index))
    sources[own.request, own.rank] = histories.item[own.row]

    def cosines(vectors: np.ndarray, row_of: np.ndarray) -> np.ndarray:
        row_of = np.append(row_of, -1)  # an unknown item gets the last row, of zeros
        of_sources, row = (row_of.take(each, mode="clip") for each in (sources, found.item))
        return cosines_to_history(vectors, of_sources, found.request, row)

    yield cosines(statistics.covisit_vectors[found.retriever.snapshot], statistics.link_row)
    if statistics.content.vectors.size:
        yield cosines(statistics.content.vectors, np.arange(len(histories.item_index)))


def _own_features(histories: Histories, row: np.ndarray, last: np.ndarray) -> np.ndarray:
    """What a user did with the item whose last row is `row`, as of the history's `last` row."""
    time, pair = histories.log.time, histories.user_item
    age = pair.visit[last] - pair.visit[row]
    columns = [
        age,
        (time[last] - time[row]) / HOUR,
        (time[last] - time[pair.first[row]]) / HOUR,
        pair.pause[row],
        histories.event[row],
        pair.totals[row, 1:],  # by event and by objective
        np.expm1(pair.decayed_counts[row, -1, 1:], dtype=np.float32) * decay(age)[:, -1],
        np.expm1(pair.totals[row, 0], dtype=np.float32) / (1 + pair.visit[last]),
    ]
    return np.column_stack(columns)
