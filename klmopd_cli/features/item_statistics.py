"""Popularity and co-visitation of items, in snapshots that each lack some of the training rows.

A training row reads a snapshot that lacks it, so no statistic holds its target. Scoring and serving
read the final one, which has all rows. See `counting.py` for how they are made.
"""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_content import ItemContent

HALF_LIVES = (0.01, 0.045, 0.17, 0.9)  # in shares of the log: from today's hit to a classic
TRENDING_RATE = 1  # the half-life that decides what is trending
# Of as many items as have rows. Any more items without rows are mostly ones that will never sell,
# so they share what these would deserve.
MAX_LAUNCHES = 0.25
WEIGHT_CAP_QUANTILE = 0.995

LOG_SCALE = 3  # log1p(count) / 3 is about 1 for 20, and 3 for 8,000
RATE_FLOOR = 0.1  # of the mean rate, so that an unseen item's log is finite
PSEUDO_ROWS = 3  # pull a rare item's shares towards zero
REPEAT_SCALE, SELECTED_SCALE = 4, 2  # typical shares are a quarter and a half


@dataclass(frozen=True)
class ItemStatistics:
    cuts: np.ndarray  # [snapshot] each holds the rows before this time
    rates: np.ndarray  # [snapshot, item, half-life + objective] decayed counts, mean 1 over items
    # [snapshot, item + 1, feature] the last row is an unknown item's
    item_features: np.ndarray = field(metadata={"stored_as": "traits"})
    trending: np.ndarray  # [snapshot, TRENDING]
    link_row: np.ndarray  # [item] its row in the two tables below; the last row is empty
    neighbours: np.ndarray  # [snapshot, linked item + 1, neighbour]
    affinity: np.ndarray  # like `neighbours`, strongest first; 0 where there is none
    # [snapshot] 1 if users never repeat an item, down to 0 at `COMMON_REPEATS`
    seen_penalty: np.ndarray = field(metadata={"stored_as": "avoidance"})
    forward_affinity: np.ndarray  # the part of `affinity` where the neighbour came second
    covisit_vectors: np.ndarray  # [snapshot, linked item + 1, dimension] see `as_bytes`
    launch_rate: np.ndarray  # [snapshot] the rate that an item with content but no count deserves
    by_user: np.ndarray  # a bool: do snapshots lack groups of users, rather than the later rows?
    content: ItemContent

    def counted(self, snapshot: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Does the snapshot hold a row of the item?"""
        return self.rates[snapshot, item].any(axis=-1)

    def is_launching(self, snapshot: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Has it content but no count, and is it on sale?

        For a training row, those are the items that the next fuller snapshot counts. Any item may
        be on sale after the final one.
        """
        final = len(self.cuts) - 1
        fuller = np.full_like(snapshot, final) if self.by_user else np.minimum(snapshot + 1, final)
        is_on_sale = self.counted(fuller, item) | (snapshot == final)
        return self.content.has_content[item] & is_on_sale & ~self.counted(snapshot, item)

    @cached_property
    def items_with_rows(self) -> int:
        return int(np.count_nonzero(self.rates[-1].any(axis=1)))

    def launch_odds(self, snapshot: np.ndarray) -> np.ndarray:
        """1, or less if more items wait for their first row than can be launches."""
        return np.where(snapshot == len(self.cuts) - 1, self._share_launching, np.float32(1))

    def launches(self, snapshot: int) -> tuple[np.ndarray, np.ndarray]:
        """A mask of the items that are launching, and the rate that each of them gets."""
        at, items = np.array(snapshot), np.arange(self.rates.shape[1])
        return self.is_launching(at, items), self.launch_rate[at] * self.launch_odds(at)

    @cached_property
    def _share_launching(self) -> np.float32:
        waiting = int(np.count_nonzero(self.content.has_content & ~self.rates[-1].any(axis=1)))
        return np.float32(min(MAX_LAUNCHES * self.items_with_rows / max(waiting, 1), 1))

    def snapshot_for(self, histories: Histories, rows: np.ndarray) -> np.ndarray:
        """The fullest snapshot that lacks each of these training rows."""
        if self.by_user:
            return histories.user_hash[histories.log.user[rows]] % (len(self.cuts) - 1)
        return np.searchsorted(self.cuts, histories.log.time[rows], side="right") - 1

    def rows_of(self, past: Histories, snapshot: int) -> np.ndarray:
        """A mask of the rows that a snapshot holds."""
        if self.by_user:
            return (past.user_hash % (len(self.cuts) - 1) != snapshot)[past.log.user]
        return past.log.time < self.cuts[snapshot]

    def latest(self) -> Self:
        """All that serving needs."""
        return replace(self, **{name: getattr(self, name)[-1:] for name in BY_SNAPSHOT})


BY_SNAPSHOT = (
    *("cuts", "rates", "item_features", "trending", "neighbours", "affinity", "seen_penalty"),
    *("forward_affinity", "covisit_vectors", "launch_rate"),
)


def capped(weight: np.ndarray) -> np.ndarray:
    """Weights with their heavy tail cut, so that one huge row cannot take over."""
    return np.minimum(weight, np.quantile(weight[weight > 0], WEIGHT_CAP_QUANTILE, method="lower"))


def log_scaled(counts: np.ndarray) -> np.ndarray:
    return np.log1p(counts.astype(np.float32)) / LOG_SCALE


@cache
def item_feature_count(objectives: int) -> int:
    no_rates, no_totals = np.zeros((2, 0, 1))
    rates = np.tile(no_rates, len(HALF_LIVES) + objectives)
    return item_features(rates, np.tile(no_totals, 2 + 2 * objectives)).shape[1]


def item_features(rates: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """What the pointer knows of an item, each feature of about unit size."""
    rates, totals = (
        np.pad(table, ((0, 1), (0, 0))).astype(np.float32) for table in (rates, totals)
    )
    rows, repeats = totals[:, :1], totals[:, 1:2]
    selected, weight = np.split(totals[:, 2:], 2, axis=1)
    features = {
        "popularity": np.log(rates + RATE_FLOOR) / 2,
        "rows": log_scaled(rows),
        "share of repeats": REPEAT_SCALE * repeats / (rows + PSEUDO_ROWS),
        "share of each objective": SELECTED_SCALE * selected / (rows + PSEUDO_ROWS),
        "mean weights": np.log((weight + 1) / (selected + 1)),
    }
    return np.hstack(list(features.values()), dtype=np.float16)
