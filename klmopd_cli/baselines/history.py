"""Lists of a user's own items, filled up with popular ones."""

from typing import Literal

import numpy as np
import pyarrow.compute as pc

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.requests import chunks, lists_of
from klmopd_cli.data.ragged import run_heads, spread, stable_order
from klmopd_cli.features.availability import is_available
from klmopd_cli.features.histories import Histories


class FromHistory:
    """With no order, the user's own items get no priority. Ties go to the more popular item."""

    def __init__(self, rows: TrainingRows, order: Literal["recency", "frequency"] | None) -> None:
        self._popular, self._order = rows.most_counted, order
        self._available_from = rows.statistics.content.available_from
        self._item_ids, self._counts = rows.past.log.item_ids, rows.past.log.item_counts()

    def top_k(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool
    ) -> np.ndarray:
        if self._order is None and not exclude_seen:
            top = np.pad(self._popular[:k], (0, max(k - len(self._popular), 0)), constant_values=-1)
            return np.tile(top, (len(ends), 1))
        in_past = pc.index_in(histories.log.item_ids, value_set=self._item_ids)
        counts = np.append(self._counts, 0)[in_past.fill_null(-1).to_numpy()]
        pieces = chunks(histories, ends, k)
        return np.concatenate(
            [self._lists(histories, chunk, k, exclude_seen, counts) for chunk in pieces]
        )

    def _lists(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool, counts: np.ndarray
    ) -> np.ndarray:
        log, starts = histories.log, histories.user_start(ends - 1)
        request, rows = spread(starts, ends - starts)
        keys = request * len(log.item_ids) + log.item[rows]
        order = stable_order(keys)
        last = np.flatnonzero(np.roll(run_heads(keys[order]), -1))  # of each request and item
        request, rows = request[order[last]], rows[order[last]]
        priorities = [-counts[log.item[rows]], -log.time[rows]]  # the last decides first
        if self._order == "frequency":
            priorities.append(-np.diff(last, prepend=-1))
        listed = np.lexsort([*priorities, request])
        request, item = request[listed], histories.item[rows[listed]]

        # Only a user's own items are passed over, so so many more popular ones are enough.
        lengths = np.minimum(k + np.bincount(request), len(self._popular))
        filler_request, place = spread(np.zeros_like(ends), lengths)
        filler, span = self._popular[place], histories.item_span
        is_new = ~np.isin(filler_request * span + filler, request * span + item)
        time = histories.request_time(ends)[request]
        is_listed = is_available(self._available_from, item, time) & (not exclude_seen)
        request, item = request[is_listed], item[is_listed]
        request = np.concatenate([request, filler_request[is_new]])
        order = stable_order(request)
        return lists_of(request[order], np.concatenate([item, filler[is_new]])[order], len(ends), k)
