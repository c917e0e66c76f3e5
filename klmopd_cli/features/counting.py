"""Counts the training rows into the snapshots of `ItemStatistics`.

Under a split by time, each snapshot holds the rows before some moment, so a training row's is as
stale as the final one will be in the test window. Ages are measured in shares of the log's rows,
which suits a log of nine days as well as one of a year.

Under leave-one-out, each snapshot but the final one lacks one group of users. Every target follows
its user's last training row, so ages are measured in rows back from there.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from klmopd_cli.features import covisits
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_content import ItemContent
from klmopd_cli.features.item_statistics import (
    BY_SNAPSHOT,
    HALF_LIVES,
    TRENDING_RATE,
    ItemStatistics,
    capped,
    item_features,
)

PERIODS, MIN_PERIODS = 18, 4  # fewer for a huge catalogue, as `SNAPSHOT_ITEMS` allows
USER_GROUPS = 12  # likewise
SNAPSHOT_ITEMS = 16_000_000  # in all snapshots together
TICKS = 40  # steps in which ages are measured within a period
ROW_AGE = 0.02  # under leave-one-out, as a share of the log: half-lives of 0.5 to 45 rows
OBJECTIVE_HALF_LIFE = 0.17
COVISIT_HALF_LIFE = 0.9  # pairs are sparse, so they are kept long
LAUNCH_HALF_LIFE = 0.17
TRENDING = 64
COMMON_REPEATS = 0.3  # with this share of repeats among all rows, seen items have no penalty

Snapshot = dict[str, np.ndarray]


class Counter:
    """Running counts of the rows that it is given."""

    def __init__(self, past: Histories, with_neighbours: bool) -> None:
        self._past, self._size = past, len(past.item_index)
        caps = [capped(weight).max() for weight in past.log.weight.T]
        self._ceilings = caps / past.item_index.weight_scale
        self._half_lives = np.array([*HALF_LIVES, *[OBJECTIVE_HALF_LIFE] * len(caps)])
        most = covisits.MAX_ITEMS if with_neighbours else 0
        self._linked, self.link_row = covisits.linked_items(past, most)
        self.has_rows = past.item_counts > 0
        self.clear()

    def clear(self) -> None:
        self._decayed = np.zeros((self._size, len(self._half_lives)))
        # rows, repeats, selected rows, weights
        self._totals = np.zeros((self._size, 2 + 2 * len(self._ceilings)))
        self._pairs = sparse.csr_array((len(self._linked),) * 2, dtype=np.float32)

    def grow_older(self, age: float) -> None:
        self._decayed *= 0.5 ** (age / self._half_lives)
        self._pairs *= np.float32(0.5 ** (age / COVISIT_HALF_LIFE))

    def add(self, rows: np.ndarray, age: np.ndarray) -> None:
        past, size = self._past, self._size
        item, weight = past.item[rows], np.minimum(past.relative_weight(rows), self._ceilings)
        for column, amount in enumerate([*[1.0] * len(HALF_LIVES), *weight.T]):
            left = amount * 0.5 ** (age / self._half_lives[column])
            self._decayed[:, column] += np.bincount(item, left, size)
        is_repeat = past.user_item.first[rows] < past.history_end(rows)
        for column, amount in enumerate([None, is_repeat, *(weight > 0).T, *weight.T]):
            self._totals[:, column] += np.bincount(item, amount, size)
        if len(self._linked):
            self._pairs += covisits.pairs(past, rows, self.link_row, len(self._linked))

    def launches(self, rows: np.ndarray, content: ItemContent) -> np.ndarray:
        """Of `rows`, which are not counted yet: how many are of new items, and how many would be
        if those were average items. Only items with content count.
        """
        item = self._past.item[rows]
        new = item[content.has_content[item] & (self._totals[item, 0] == 0)]
        return np.array([len(new), len(rows) * len(np.unique(new)) / self.has_rows.sum()])

    def snapshot(self, cut: int) -> Snapshot:
        mean = self._decayed.sum(axis=0) / self.has_rows.sum()
        rates, totals = self._decayed / np.maximum(mean, 1e-30), self._totals
        repeat_share = totals[:, 1].sum() / max(totals[:, 0].sum(), 1)
        links = "neighbours", "affinity", "forward_affinity", "covisit_vectors"
        return {
            "cuts": np.array(cut),
            "rates": rates.astype(np.float32),
            "item_features": item_features(rates, totals),
            "trending": np.argsort(-rates[:, TRENDING_RATE], kind="stable")[:TRENDING],
            "seen_penalty": np.array(max(1 - repeat_share / COMMON_REPEATS, 0), np.float32),
            **dict(zip(links, covisits.nearest(self._pairs, self._linked), strict=True)),
        }


def measure_items(
    past: Histories,
    with_neighbours: bool,
    by_user: bool = False,
    content: ItemContent | None = None,
    since: int | None = None,
) -> ItemStatistics:
    """With `since`, it leaves out the snapshots that only rows before that time would read."""
    size, counter = len(past.item_index), Counter(past, with_neighbours)
    content, most = content or ItemContent.none(size), max(SNAPSHOT_ITEMS // size, MIN_PERIODS)
    if by_user:
        snapshots = list(_without_users(past, counter, content, min(most, USER_GROUPS)))
    else:
        snapshots = list(_before_cuts(past, counter, content, min(most, PERIODS), since))
    stacked = {name: np.stack([each.pop(name) for each in snapshots]) for name in BY_SNAPSHOT}
    return ItemStatistics(
        **stacked, link_row=counter.link_row, by_user=np.array(by_user), content=content
    )


def _before_cuts(
    past: Histories, counter: Counter, content: ItemContent, periods: int, since: int | None
) -> Iterator[Snapshot]:
    time, launches = past.log.time, np.zeros(2)
    clock = np.sort(time)[np.arange(periods * TICKS) * len(time) // (periods * TICKS)]
    cuts = np.append(clock[::TICKS], time.max() + 1)
    first = 0 if since is None else np.searchsorted(cuts, since, "right") - 1
    if first == 0:
        yield counter.snapshot(cuts[0]) | _launch_rate(launches)
    for period in range(periods):
        within = (time >= cuts[period]) & (time < cuts[period + 1])
        rows = np.flatnonzero(within & (past.item < len(past.item_index)))
        launches = launches * 0.5 ** (1 / periods / LAUNCH_HALF_LIFE)
        launches += counter.launches(rows, content)
        age = np.maximum(period + 1 - np.searchsorted(clock, time[rows], "right") / TICKS, 0)
        counter.grow_older(1 / periods)
        counter.add(rows, age / periods)
        if period + 1 >= first:
            yield counter.snapshot(cuts[period + 1]) | _launch_rate(launches)


def _without_users(
    past: Histories, counter: Counter, content: ItemContent, groups: int
) -> Iterator[Snapshot]:
    log, launches = past.log, np.zeros(2)
    rows = np.flatnonzero(past.item < len(past.item_index))
    group = (past.user_hash % groups)[log.user[rows]]
    age = (log.offsets[log.user[rows] + 1] - 1 - rows) * ROW_AGE
    for left_out in range(groups + 1):
        counter.clear()
        counter.add(rows[group != left_out], age[group != left_out])
        launches += counter.launches(rows[group == left_out], content)
        yield counter.snapshot(log.time.max() + 1) | _launch_rate(launches)


def _launch_rate(launches: np.ndarray) -> Snapshot:
    """With no launch to go by, a new item counts as an average one."""
    return {"launch_rate": np.array((launches[0] + 1) / (launches[1] + 1), np.float32)}
