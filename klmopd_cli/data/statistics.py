"""Popularity and co-visitation of items, as they stood at several moments of the past.

A training row reads the last snapshot taken before its own time, so no statistic holds its
target, and it is as stale as the final snapshot will be in the test window. Ages are measured
in shares of the log's rows, which suits a log of nine days as well as one of a year.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from klmopd_cli.data.histories import SECOND, Histories
from klmopd_cli.data.ragged import best_per_group, rank_in_run

PERIODS = 18  # fewer for a huge catalogue, so that all snapshots hold at most SNAPSHOT_ITEMS
SNAPSHOT_ITEMS = 16_000_000
TICKS = 40  # steps of the clock in a period
HALF_LIVES = (0.01, 0.045, 0.17, 0.9)
OBJECTIVE_HALF_LIFE = 0.17
PAIR_HALF_LIFE = 0.9
PAIR_SPAN = 16  # a row is paired with this many rows before it
PAIRED_ROWS = 600_000  # in a period; past this, a sample of its users
NEIGHBOURS = 24
LINKED_ITEMS = 250_000  # only the most counted items get neighbours
TRENDING = 64
COMMON_REPEATS = 0.3  # of all rows
WEIGHT_CAP_QUANTILE = 0.995


@dataclass(frozen=True)
class ItemStatistics:
    cuts: np.ndarray  # [snapshot] each holds the rows before this time
    rates: np.ndarray  # [snapshot, item, half-life + objective] decayed counts, mean 1 over items
    traits: np.ndarray  # [snapshot, item + 1, trait] the last row is an unknown item's
    trending: np.ndarray  # [snapshot, TRENDING]
    link_row: np.ndarray  # [item] its row in the two tables below; the last row is empty
    neighbours: np.ndarray  # [snapshot, linked item + 1, NEIGHBOURS]
    affinity: np.ndarray  # like `neighbours`, strongest first; 0 where there is none
    avoidance: np.ndarray  # [snapshot] 1 if users never repeat an item, down to 0 at COMMON_REPEATS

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


def measure_items(past: Histories, with_neighbours: bool) -> ItemStatistics:
    log, size = past.log, len(past.vocabulary)
    periods = min(max(SNAPSHOT_ITEMS // size, 4), PERIODS)
    clock = np.sort(log.time)[np.arange(periods * TICKS) * len(log) // (periods * TICKS)]
    cuts = np.append(clock[::TICKS], log.time.max() + 1)
    ceilings = [capped(weight).max() for weight in log.weight.T] / past.vocabulary.weight_scale
    half_lives = np.array([*HALF_LIVES, *[OBJECTIVE_HALF_LIFE] * len(ceilings)]) * periods

    counts = np.bincount(past.item, minlength=size)[:size]
    linked = np.sort(np.argsort(-counts, kind="stable")[: LINKED_ITEMS * with_neighbours])
    link_row = np.full(size, len(linked), dtype=np.int32)
    link_row[linked] = np.arange(len(linked))

    decayed = np.zeros((size, len(half_lives)))
    totals = np.zeros((size, 2 + 2 * len(ceilings)))  # rows, repeats, selected rows, weights
    pairs = sparse.csr_array((len(linked), len(linked)), dtype=np.float32)
    snapshots = []
    for period in range(periods + 1):
        rates = decayed / np.maximum(decayed.mean(axis=0), 1e-30)
        trending = np.argsort(-rates[:, 1], kind="stable")[:TRENDING]
        nearest = _nearest(pairs, linked)
        repeat_share = totals[:, 1].sum() / max(totals[:, 0].sum(), 1)
        avoidance = np.float32(max(1 - repeat_share / COMMON_REPEATS, 0))
        traits = _traits(rates, totals)
        snapshots.append((rates.astype(np.float32), traits, trending, *nearest, avoidance))
        if period == periods:
            break
        within = (log.time >= cuts[period]) & (log.time < cuts[period + 1])
        rows = np.flatnonzero(within & (past.item < size))
        item = past.item[rows]
        weight = np.minimum(past.relative_weight(rows), ceilings)
        age = np.maximum(period + 1 - np.searchsorted(clock, log.time[rows], "right") / TICKS, 0)
        decayed *= 0.5 ** (1 / half_lives)
        for column, amount in enumerate([*[1.0] * len(HALF_LIVES), *weight.T]):
            decayed[:, column] += np.bincount(
                item, amount * 0.5 ** (age / half_lives[column]), size
            )
        repeat = past.dealings.first[rows] < past.history_end(rows)
        for column, amount in enumerate([None, repeat, *(weight > 0).T, *weight.T]):
            totals[:, column] += np.bincount(item, amount, size)
        if with_neighbours:
            pairs *= np.float32(0.5 ** (1 / (PAIR_HALF_LIFE * periods)))
            pairs += _pair(past, rows, link_row, len(linked))
    rates, traits, trending, *rest = map(np.stack, zip(*snapshots, strict=True))
    return ItemStatistics(cuts, rates, traits, trending, link_row, *rest)


def _traits(rates: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """What the pointer knows of an item, each trait of about unit size."""
    rates, totals = (
        np.pad(table, ((0, 1), (0, 0))).astype(np.float32) for table in (rates, totals)
    )
    rows, repeats = totals[:, :1], totals[:, 1:2]
    selected, weight = np.split(totals[:, 2:], 2, axis=1)
    return np.hstack(
        [
            np.log(rates + 0.1) / 2,
            np.log1p(rows) / 3,
            4 * repeats / (rows + 3),
            2 * selected / (rows + 3),
            np.log((weight + 1) / (selected + 1)),
        ],
        dtype=np.float16,
    )


def _pair(past: Histories, rows: np.ndarray, link_row: np.ndarray, size: int) -> sparse.csr_array:
    """How strongly `rows` tie their items to the items that their users had just before."""
    log = past.log
    rows = rows[log.user[rows] % (1 + len(rows) // PAIRED_ROWS) == 0]
    distance = np.arange(1, PAIR_SPAN + 1)
    place, step = np.nonzero(distance <= (rows - past.user_start(rows))[:, None])
    later, earlier = rows[place], rows[place] - distance[step]
    known = np.flatnonzero(past.item[earlier] < len(link_row))
    later, earlier, step = later[known], earlier[known], step[known]
    source, target = link_row[past.item[earlier]], link_row[past.item[later]]
    hours = (log.time[later] - log.time[earlier]) / (3600 * SECOND)
    strength = (0.25 + 1 / (1 + hours)) / np.sqrt(distance[step])
    kept = (source != target) & (np.maximum(source, target) < size)
    entries = (strength[kept].astype(np.float32), (source[kept], target[kept]))
    forward = sparse.csr_array(entries, shape=(size, size))
    return forward + forward.T


def _nearest(pairs: sparse.csr_array, linked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    neighbours = np.zeros((len(linked) + 1, NEIGHBOURS), dtype=np.int32)
    affinity = np.zeros(neighbours.shape, dtype=np.float16)
    entries = pairs.tocoo()
    degree = pairs.sum(axis=1) + 5
    strength = entries.data / np.sqrt(degree[entries.row])
    best = best_per_group(entries.row, strength, NEIGHBOURS)
    cell = (entries.row[best], rank_in_run(entries.row[best]))
    neighbours[cell], affinity[cell] = linked[entries.col[best]], strength[best]
    return neighbours, affinity
