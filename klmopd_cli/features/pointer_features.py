"""What the pointer reads: tables of named features of a candidate and of its request.

Every feature is scaled to about unit size. Add one at the end of its table: a stored model then
gives it no weight, and lists what it listed before.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from klmopd_cli.features import user_item
from klmopd_cli.features.candidates import Candidates
from klmopd_cli.features.histories import HOUR, Histories
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.features.item_statistics import ItemStatistics, item_feature_count, log_scaled
from klmopd_cli.features.vectors import PROFILES, SOURCES, cosines_to_history

QUARTERS_PER_HOUR = 4  # finer, since minutes matter within a session
HOURS_PER_STRETCH = 4  # coarser, for the length of a whole history
DECAYED_FLOOR, MEAN_WEIGHT_FLOOR = 0.05, 0.1  # keep the logs of zeros near -3
AFFINITY_SCALE, RECENT_AFFINITY_SCALE = 4, 8  # typical sums are a quarter and an eighth
COSINE_SCALE = 2


@dataclass
class CandidateView:
    """The values that several features need. Arrays are `[history item, ...]`."""

    histories: Histories
    ends: np.ndarray  # [request]
    candidates: Candidates
    statistics: ItemStatistics
    snapshot: np.ndarray  # [request]

    def __post_init__(self) -> None:
        self.items = self.candidates.history
        self.past, self.row = self.histories.user_item, self.items.row
        self.time = self.histories.log.time
        self.first_row, self.last_row = self.past.first[self.row], self.ends - 1
        self.now = self.time[self.last_row][self.items.request]
        self.visits = self.past.visit[self.last_row][self.items.request]  # before the last one
        self.visits_since = self.visits - self.past.visit[self.row]
        self.log_totals = self.past.totals.take(self.row, axis=0)
        totals = np.expm1(self.log_totals.astype(np.float32))
        self.rows, self.weights = totals[:, :1], totals[:, -self.histories.log.weight.shape[1] :]

    def hours_since(self, rows: np.ndarray) -> np.ndarray:
        return (self.now - self.time[rows]) / HOUR

    def share_of_visits(self) -> np.ndarray:
        """Doubled, with one visit added so that a first visit does not count as certainty."""
        return self.rows[:, 0].clip(max=self.visits + 1) / (self.visits + 2) * 2

    def event_of(self, rows: np.ndarray) -> np.ndarray:
        events = np.arange(1, len(self.histories.item_index.event_names) + 1)
        return self.histories.event[rows, None] == events

    def decayed_counts(self) -> np.ndarray:
        then = np.expm1(self.past.decayed_counts.take(self.row, axis=0).astype(np.float32))
        return np.log(then * user_item.decay(self.visits_since) + DECAYED_FLOOR) / 2

    def by_request(self, values: np.ndarray) -> np.ndarray:
        """Sums over each request's items."""
        return np.add.reduceat(values, self._firsts)

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.flatnonzero(self.items.rank == 0)

    def item_features(self) -> np.ndarray:
        """`[candidate, feature]`."""
        table, candidates = self.statistics.item_features, self.candidates
        unknown = table.shape[1] - 1
        item = np.minimum(candidates.item, unknown)
        item[: len(candidates.known)][~candidates.known] = unknown
        rows = item + self.snapshot[candidates.request] * table.shape[1]
        return table.reshape(-1, table.shape[2]).take(rows, axis=0)

    def covisit_cosines(self) -> np.ndarray:
        vectors, link_row = self.statistics.covisit_vectors, self.statistics.link_row
        first = self.snapshot * vectors.shape[1]
        table = vectors.reshape(len(vectors) * vectors.shape[1], -1)
        return self._cosines(table, lambda request, item: first[request] + link_row[item])

    def content_cosines(self) -> np.ndarray:
        return self._cosines(self.statistics.content.vectors, lambda _, item: item)

    def _cosines(
        self, vectors: np.ndarray, row_of: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """`[candidate, profile]`, for the suggestions. History items get zeros."""
        candidates, own = self.candidates, self.items
        sources = np.full((len(self.ends), SOURCES), -1)
        some = np.flatnonzero(candidates.known & (own.rank < SOURCES))
        sources[own.request[some], own.rank[some]] = row_of(
            own.request[some], candidates.item[some]
        )
        request, item = candidates.request[len(own.row) :], candidates.item[len(own.row) :]
        cosines = np.zeros((len(candidates.item), len(PROFILES)), dtype=np.float32)
        cosines[len(own.row) :] = cosines_to_history(
            vectors, sources, request, row_of(request, item)
        )
        return cosines * COSINE_SCALE

    @cached_property
    def start_row(self) -> np.ndarray:
        """`[request]`."""
        return self.histories.user_start(self.last_row)

    def history_hours(self) -> np.ndarray:
        return (self.time[self.last_row] - self.time[self.start_row]) / HOUR

    def hours_away(self) -> np.ndarray:
        """From the history's end to the snapshot. A request's own time is never read."""
        return np.maximum(self.statistics.cuts[self.snapshot] - self.time[self.last_row], 0) / HOUR


class Counts(NamedTuple):
    events: int
    objectives: int


@dataclass(frozen=True)
class Feature:
    # A row for every candidate, or only for the history items. The others then get zeros.
    values: Callable[[CandidateView], np.ndarray]
    width: Callable[[Counts], int] = lambda counts: 1


def per_objective(counts: Counts) -> int:
    return counts.objectives


CANDIDATE_FEATURES: dict[str, Feature] = {
    "in history": Feature(lambda c: np.ones(len(c.row))),
    "share of visits": Feature(CandidateView.share_of_visits),
    "newer items": Feature(lambda c: log_scaled(c.items.rank)),
    "visits since": Feature(lambda c: log_scaled(c.visits_since)),
    "visits between its last two": Feature(lambda c: log_scaled(c.past.pause[c.row])),
    "visits since first": Feature(lambda c: log_scaled(c.visits - c.past.visit[c.first_row])),
    "time since": Feature(lambda c: log_scaled(c.hours_since(c.row) * QUARTERS_PER_HOUR)),
    "time since first": Feature(
        lambda c: log_scaled(c.hours_since(c.first_row) * QUARTERS_PER_HOUR)
    ),
    "last event": Feature(lambda c: c.event_of(c.row), lambda n: n.events),
    "totals": Feature(lambda c: c.log_totals, lambda n: 1 + n.events + n.objectives),
    "last weights": Feature(lambda c: np.log1p(c.histories.relative_weight(c.row)), per_objective),
    "recent affinity": Feature(
        lambda c: np.log1p(c.candidates.sums.recent_affinity * RECENT_AFFINITY_SCALE)
    ),
    "affinity": Feature(lambda c: np.log1p(c.candidates.sums.affinity * AFFINITY_SCALE)),
    "co-visited sources": Feature(lambda c: np.log1p(c.candidates.sums.source_count)),
    "item features": Feature(
        CandidateView.item_features, lambda n: item_feature_count(n.objectives)
    ),
    "decayed counts": Feature(
        CandidateView.decayed_counts, lambda n: len(user_item.HALF_LIVES) * (1 + n.objectives)
    ),
    "mean weights": Feature(
        lambda c: np.log(c.weights / c.rows + MEAN_WEIGHT_FLOOR) / 2, per_objective
    ),
    "in last visit": Feature(lambda c: c.visits_since == 0),
    "last affinity": Feature(
        lambda c: np.log1p(c.candidates.sums.last_affinity * RECENT_AFFINITY_SCALE)
    ),
    "forward affinity": Feature(
        lambda c: np.log1p(c.candidates.sums.recent_forward_affinity * RECENT_AFFINITY_SCALE)
    ),
    "co-visit cosines": Feature(CandidateView.covisit_cosines, lambda _: len(PROFILES)),
    "recent likeness": Feature(
        lambda c: np.log1p(c.candidates.sums.recent_likeness * AFFINITY_SCALE)
    ),
    "likeness": Feature(lambda c: np.log1p(c.candidates.sums.likeness)),
    "content cosines": Feature(CandidateView.content_cosines, lambda _: len(PROFILES)),
}

REQUEST_FEATURES: dict[str, Feature] = {
    "rows": Feature(lambda c: log_scaled(c.ends - c.start_row)),
    "visits": Feature(lambda c: log_scaled(c.past.visit[c.last_row])),
    "distinct items": Feature(lambda c: log_scaled(np.bincount(c.items.request))),
    "length in time": Feature(lambda c: log_scaled(c.history_hours() / HOURS_PER_STRETCH)),
    "time away": Feature(lambda c: log_scaled(c.hours_away())),
    "items in last visit": Feature(
        lambda c: log_scaled(c.by_request((c.visits_since == 0).astype(int)))
    ),
    "mean weights": Feature(
        lambda c: np.log1p(c.by_request(c.weights) / c.by_request(c.rows)), per_objective
    ),
    "last event": Feature(lambda c: c.event_of(c.last_row), lambda n: n.events),
    "last gap": Feature(lambda c: log_scaled(c.histories.gap_bucket(c.last_row))),
}


def columns(table: Mapping[str, Feature], item_index: ItemIndex) -> dict[str, slice]:
    """Where each feature lies in a row of `describe`."""
    counts = Counts(len(item_index.event_names), len(item_index.weight_scale))
    spans, start = {}, 0
    for name, feature in table.items():
        spans[name] = slice(start, start + feature.width(counts))
        start = spans[name].stop
    return spans


def width(table: Mapping[str, Feature], item_index: ItemIndex) -> int:
    return max(span.stop for span in columns(table, item_index).values())


def describe(table: Mapping[str, Feature], view: CandidateView, rows: int) -> np.ndarray:
    """`[rows, feature]`."""
    spans = columns(table, view.histories.item_index)
    described = np.zeros((rows, max(span.stop for span in spans.values())), dtype=np.float32)
    for name, span in spans.items():
        values = table[name].values(view)
        described[: len(values), span] = values.reshape(len(values), span.stop - span.start)
    return described
