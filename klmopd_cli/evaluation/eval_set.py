"""The scored rows of the test window: one fixed set for every seed and system."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow.compute as pc

from klmopd_cli.data.log import Log
from klmopd_cli.data.ragged import pieces, run_heads, spread
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.split import Role, Split
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_index import ItemIndex


@dataclass(frozen=True)
class EvalSet:
    histories: Histories  # of the users with a scored row
    ends: np.ndarray  # [request] ascending
    rows: np.ndarray  # [target] ascending
    request: np.ndarray  # [target]

    @classmethod
    def of(cls, split: Split, item_index: ItemIndex, max_requests: int) -> Self:
        log = split.log
        rows = np.flatnonzero(split.targets(Role.TEST))
        request = np.cumsum(run_heads(log.user[rows], log.time[rows])) - 1
        if request[-1] >= max_requests:
            sample = random_stream(0, "exam", 0).choice(
                request[-1] + 1, max_requests, replace=False
            )
            rows = rows[np.isin(request, sample)]
        is_scored, has_scored = np.zeros(len(log), bool), np.zeros(len(log.user_ids), bool)
        is_scored[rows] = has_scored[log.user[rows]] = True
        kept = has_scored[log.user]
        histories, rows = Histories(log.select(kept), item_index), np.flatnonzero(is_scored[kept])
        ends, request = np.unique(histories.history_end(rows), return_inverse=True)
        return cls(histories, ends, rows, request)

    @property
    def weight(self) -> np.ndarray:
        """`[target, objective]`."""
        return self.histories.log.weight[self.rows]

    @property
    def user(self) -> np.ndarray:
        """`[request]`."""
        return self.histories.log.user[self.ends]

    @property
    def time(self) -> np.ndarray:
        """`[request]`."""
        return self.histories.log.time[self.ends]

    @cached_property
    def is_new(self) -> np.ndarray:
        """`[target]`: the item is not in the history."""
        return ~self.is_seen(self.request, self.histories.item[self.rows])

    def is_seen(self, request: np.ndarray, item: np.ndarray) -> np.ndarray:
        """For each pair of a request and an item, whether the item is in the request's history."""
        (keys, first_rows), span = self._first_rows, self.histories.item_span
        wanted = self.user[request].astype(np.int64) * span + item
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return (item < span) & (keys[found] == wanted) & (first_rows[found] < self.ends[request])

    @cached_property
    def _first_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorted keys of the pairs of user and item, and each pair's first row."""
        histories = self.histories
        keys = histories.log.user.astype(np.int64) * histories.item_span + histories.item
        return np.unique(keys, return_index=True)

    def target_items_in(self, other: Log) -> np.ndarray:
        """`[target]`: its item's number in another log, or -1."""
        log = self.histories.log
        numbers = pc.index_in(log.item_ids, value_set=other.item_ids).fill_null(-1).to_numpy()
        return numbers[log.item[self.rows]]

    def ranks_in(self, lists: np.ndarray) -> np.ndarray:
        """`[target]`: its rank in its request's row of `lists`, or 0 for a miss."""
        is_hit = lists[self.request] == self.histories.item[self.rows, None]
        return np.where(is_hit.any(axis=1), is_hit.argmax(axis=1) + 1, 0)

    def targets_of(self, requests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each target of these requests, its place among them and its own number."""
        first = np.searchsorted(self.request, requests)
        return spread(first, np.searchsorted(self.request, requests, side="right") - first)


def like_lengths(histories: Histories, ends: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Batches of requests whose histories are of like length, and so need little padding."""
    order = np.argsort(ends - histories.user_start(ends - 1), kind="stable")
    return pieces(order, batch_size)
