"""Popularity and co-visitation of items, as they stood at several moments of the past.

A training row reads the last snapshot taken before its own time, so no statistic holds its
target, and it is as stale as the final snapshot will be in the test window. Ages are measured
in shares of the log's rows, which suits a log of nine days as well as one of a year.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np
from scipy import sparse

from klmopd_cli.features import covisits
from klmopd_cli.features.histories import Histories

PERIODS, MIN_PERIODS = 18, 4  # fewer for a huge catalogue, as `SNAPSHOT_ITEMS` allows
SNAPSHOT_ITEMS = 16_000_000  # in all snapshots together
TICKS = 40  # steps in which ages are measured within a period
HALF_LIVES = (0.01, 0.045, 0.17, 0.9)  # in shares of the log: from today's hit to a classic
TRENDING_RATE = 1  # the half-life that decides what is trending
OBJECTIVE_HALF_LIFE = 0.17
COVISIT_HALF_LIFE = 0.9  # pairs are sparse, so they are kept long
TRENDING = 64
COMMON_REPEATS = 0.3  # with this share of repeats among all rows, seen items have no penalty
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

    def counted(self, snapshot: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Had anyone had the item by then?"""
        return self.rates[snapshot, item].any(axis=-1)

    def snapshot_before(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cuts, times, side="right") - 1

    def latest(self) -> Self:
        """All that serving needs."""
        kept = {name: array[-1:] for name, array in vars(self).items()}
        return type(self)(**kept | {"link_row": self.link_row})


def capped(weight: np.ndarray) -> np.ndarray:
    """Weights with their heavy tail cut, so that one huge row cannot take over."""
    return np.minimum(weight, np.quantile(weight[weight > 0], WEIGHT_CAP_QUANTILE, method="lower"))


def log_scaled(counts: np.ndarray) -> np.ndarray:
    return np.log1p(counts.astype(np.float32)) / LOG_SCALE


def measure_items(past: Histories, with_neighbours: bool) -> ItemStatistics:
    log, size = past.log, len(past.item_index)
    periods = min(max(SNAPSHOT_ITEMS // size, MIN_PERIODS), PERIODS)
    clock = np.sort(log.time)[np.arange(periods * TICKS) * len(log) // (periods * TICKS)]
    cuts = np.append(clock[::TICKS], log.time.max() + 1)
    ceilings = [capped(weight).max() for weight in log.weight.T] / past.item_index.weight_scale
    half_lives = np.array([*HALF_LIVES, *[OBJECTIVE_HALF_LIFE] * len(ceilings)]) * periods
    linked, link_row = covisits.linked_items(past, covisits.MAX_ITEMS if with_neighbours else 0)

    decayed = np.zeros((size, len(half_lives)))
    totals = np.zeros((size, 2 + 2 * len(ceilings)))  # rows, repeats, selected rows, weights
    pairs = sparse.csr_array((len(linked), len(linked)), dtype=np.float32)

    def snapshot() -> tuple[np.ndarray | np.float32, ...]:
        rates = decayed / np.maximum(decayed.mean(axis=0), 1e-30)
        trending = np.argsort(-rates[:, TRENDING_RATE], kind="stable")[:TRENDING]
        repeat_share = totals[:, 1].sum() / max(totals[:, 0].sum(), 1)
        seen_penalty = np.float32(max(1 - repeat_share / COMMON_REPEATS, 0))
        features, nearest = _item_features(rates, totals), covisits.nearest(pairs, linked)
        return rates.astype(np.float32), features, trending, *nearest, seen_penalty

    snapshots = [snapshot()]
    for period in range(periods):
        within = (log.time >= cuts[period]) & (log.time < cuts[period + 1])
        rows = np.flatnonzero(within & (past.item < size))
        item = past.item[rows]
        weight = np.minimum(past.relative_weight(rows), ceilings)
        age = np.maximum(period + 1 - np.searchsorted(clock, log.time[rows], "right") / TICKS, 0)
        decayed *= 0.5 ** (1 / half_lives)
        for column, amount in enumerate([*[1.0] * len(HALF_LIVES), *weight.T]):
            left = amount * 0.5 ** (age / half_lives[column])
            decayed[:, column] += np.bincount(item, left, size)
        is_repeat = past.user_item.first[rows] < past.history_end(rows)
        for column, amount in enumerate([None, is_repeat, *(weight > 0).T, *weight.T]):
            totals[:, column] += np.bincount(item, amount, size)
        if with_neighbours:
            pairs *= np.float32(0.5 ** (1 / (COVISIT_HALF_LIFE * periods)))
            pairs += covisits.pairs(past, rows, link_row, len(linked))
        snapshots.append(snapshot())
    rates, features, trending, *rest = map(np.stack, zip(*snapshots, strict=True))
    return ItemStatistics(cuts, rates, features, trending, link_row, *rest)


@cache
def item_feature_count(objectives: int) -> int:
    no_rates, no_totals = np.zeros((2, 0, 1))
    rates = np.tile(no_rates, len(HALF_LIVES) + objectives)
    return _item_features(rates, np.tile(no_totals, 2 + 2 * objectives)).shape[1]


def _item_features(rates: np.ndarray, totals: np.ndarray) -> np.ndarray:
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
