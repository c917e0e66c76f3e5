"""Requests as baselines need them: a sample to choose settings on, and the lists to answer with."""

from typing import NamedTuple, Self

import numpy as np

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.data.log import Log
from klmopd_cli.data.ragged import rank_in_run, run_heads
from klmopd_cli.data.randomness import hash_to_unit, random_stream
from klmopd_cli.data.split import Role
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.evaluation.metrics import gain
from klmopd_cli.evaluation.ranker import Ranker
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_statistics import capped

CHUNK_ENTRIES = 2_000_000  # of histories and candidates together, to bound the memory


class Sample(NamedTuple):
    """Requests of the middle window, on which a baseline chooses its settings."""

    requests: EvalSet
    weight: np.ndarray  # [target] its joint weight

    @classmethod
    def of(cls, rows: TrainingRows, most: int, among: np.ndarray | None = None) -> Self:
        """At most `most` requests with some weight, from the rows that `among` marks."""
        log = rows.past.log
        is_target = (rows.role == Role.FINE_TUNING) & (log.history_length > 0)
        if among is not None:
            is_target &= among
        targets = np.flatnonzero(is_target & log.weight.any(axis=1))
        heads = run_heads(log.user[targets], log.time[targets])
        request = np.cumsum(heads) - 1
        lot = random_stream(0, "baseline sample", 0).permutation(request.max(initial=-1) + 1)
        if rows.statistics.by_user:  # from few groups, as each needs its own tables of neighbours
            group = rows.statistics.snapshot_for(rows.past, targets[heads])
            lot = np.argsort(np.lexsort([lot, group]))
        targets = targets[lot[request] < most]

        # Only these users' rows are kept, so that their features cost little on a large log.
        kept = np.isin(np.arange(len(log.user_ids)), log.user[targets])[log.user]
        histories = Histories(log.select(kept), rows.past.item_index)
        targets = np.searchsorted(np.flatnonzero(kept), targets)
        ends, request = np.unique(histories.history_end(targets), return_inverse=True)
        requests = EvalSet(histories, ends, targets, request)
        return cls(requests, joint_weight(requests.weight, rows.importance))

    def quality(self, ranker: Ranker, rows: TrainingRows) -> float:
        """Joint Recall plus NDCG. Recall alone would leave the order within a list to chance."""
        scored, cutoff = self.requests, rows.cutoff
        if not len(scored.ends):
            return 0.0
        lists = ranker.top_k(scored.histories, scored.ends, cutoff, rows.exclude_seen)
        gains = sum(gain(metric, scored.ranks_in(lists), cutoff) for metric in ("recall", "ndcg"))
        return float(np.mean(self.weight * gains))


def joint_weight(weight: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """`[row, objective]` to what the joint score pays for each row, with a mean of about 1."""
    joint = np.zeros(len(weight))
    for share, column in zip(importance, weight.T, strict=True):
        if column.any():
            column = capped(column)
            joint += share * column / column.mean()
    return joint


def of_some_users(log: Log, is_usable: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """The marked rows, or if there are too many, about `most`: all those of some users."""
    share = most / max(int(is_usable.sum()), 1)
    is_chosen = hash_to_unit(np.arange(len(log.user_ids)), seed) < share
    return np.flatnonzero(is_usable & is_chosen[log.user])


def lists_of(request: np.ndarray, item: np.ndarray, requests: int, k: int) -> np.ndarray:
    """`[request, k]` from entries that are grouped by request, best first."""
    rank, lists = rank_in_run(request), np.full((requests, k), -1)
    lists[request[rank < k], rank[rank < k]] = item[rank < k]
    return lists


def chunks(histories: Histories, ends: np.ndarray, entries: int) -> list[np.ndarray]:
    """`ends` in pieces, if each request needs so many entries beside those of its history."""
    sizes = ends - histories.user_start(ends - 1) + entries
    return np.split(ends, np.flatnonzero(run_heads(np.cumsum(sizes) // CHUNK_ENTRIES))[1:])
