"""For each row of a log, what its user had done with its item up to and including that row.

A *visit* is one distinct time of a user, such as a basket.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from klmopd_cli.data.log import Log, user_blocks
from klmopd_cli.data.ragged import rank_in_run, run_heads, run_starts, stable_order

HALF_LIVES = np.array([2, 8], dtype=np.float32)  # in visits: a whim, and a habit
FIXED_POINT = 1024  # whole numbers sum exactly, so a user's totals never depend on other users


class UserItemFeatures(NamedTuple):
    first: np.ndarray  # [row] the first row with this user and item
    following: np.ndarray  # [row] the next such row, or the number of rows
    visit: np.ndarray  # [row] how many visits the user had before
    pause: np.ndarray  # [row] visits since the previous visit with this item; 0 if none
    totals: np.ndarray  # [row, 1 + event + objective] log1p of rows, rows by event, and weights
    decayed_counts: np.ndarray  # [row, half-life, 1 + objective] log1p of rows and weights


def user_item_features(
    log: Log, event: np.ndarray, events: int, weight_of: Callable[[np.ndarray], np.ndarray]
) -> UserItemFeatures:
    """`event` codes each row's event from 1 to `events`, and `weight_of` gives rows' weights."""
    size, objectives = log.weight.shape
    first, following, visit = np.empty((3, size), dtype=np.int32)
    totals = np.empty((size, 1 + events + objectives), dtype=np.float16)
    decayed = np.empty((size, len(HALF_LIVES), 1 + objectives), dtype=np.float16)
    pause = np.empty(size, dtype=np.int16)
    codes = np.arange(1, events + 1)
    for block in user_blocks(log.offsets):
        user = log.user[block] - log.user[block.start]
        visits = np.cumsum(run_heads(user, log.time[block]))
        visit[block] = visits - visits[run_starts(run_heads(user))]

        # From here on, the block's rows are grouped by user and item.
        pair = user.astype(np.int64) * len(log.item_ids) + log.item[block]
        order = stable_order(pair)
        rows, heads = order + block.start, run_heads(pair[order])
        starts, when = run_starts(heads), visit[rows]
        first[rows] = rows[starts]
        following[rows] = np.where(np.roll(heads, -1), size, np.roll(rows, -1))
        previous = np.maximum(run_starts(run_heads(pair[order], when)) - 1, starts)
        pause[rows] = np.minimum(when - when[previous], np.iinfo(np.int16).max)

        amounts = np.column_stack([np.ones(len(rows)), event[rows, None] == codes, weight_of(rows)])
        without_events = np.delete(amounts, codes, axis=1)
        decayed[rows] = np.log1p(_decayed_sums(without_events, when, rank_in_run(starts)))
        amounts = np.rint(amounts * FIXED_POINT).astype(np.int64)
        running = np.cumsum(amounts, axis=0)
        running -= (running - amounts)[starts]
        totals[rows] = np.log1p(running.astype(np.float32) / FIXED_POINT)
    return UserItemFeatures(first, following, visit, pause, totals, decayed)


def decay(visits: np.ndarray) -> np.ndarray:
    """`[entry, half-life, 1]`: what is left of a count after so many visits."""
    return np.exp2(-visits.astype(np.float32)[:, None] / HALF_LIVES)[..., None]


def _decayed_sums(amounts: np.ndarray, visit: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Running sums within runs. Each round doubles how far back a sum reaches."""
    sums = np.repeat(amounts[:, None].astype(np.float32), len(HALF_LIVES), axis=1)
    reach, later = 1, np.flatnonzero(rank)
    while len(later):
        sums[later] += sums[later - reach] * decay(visit[later] - visit[later - reach])
        reach *= 2
        later = later[rank[later] >= reach]
    return sums
