"""The scored rows of the test window: one fixed set for every seed and row of results."""

from dataclasses import dataclass
from typing import Self

import numpy as np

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
    def is_new(self) -> np.ndarray:
        """`[target]`: the item is not in the history."""
        return self.histories.user_item.first[self.rows] >= self.ends[self.request]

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
