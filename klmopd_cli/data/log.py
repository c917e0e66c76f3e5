"""An event log as flat arrays."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from klmopd_cli.data.times import SECOND

BLOCK_ROWS = 1 << 18


def user_blocks(offsets: np.ndarray) -> Iterator[slice]:
    """Runs of rows that part no user. Working block by block keeps temporary arrays small."""
    starts = offsets[np.searchsorted(offsets, np.arange(0, offsets[-1], BLOCK_ROWS))]
    for start, stop in pairwise(np.union1d(starts, offsets[-1:]).tolist()):
        yield slice(start, stop)


@dataclass(frozen=True)
class Log:
    """Rows in one canonical order: by user, time, item, event, then weights.

    Users, items and events are numbered in the order of their IDs as text, so neither the
    numbers nor the row order depend on the order of the file. The items of a log without times
    are in the order of a hash of their IDs instead.
    """

    user_ids: pa.Array  # [user] text
    item_ids: pa.Array  # [item] text
    event_names: tuple[str, ...]  # in lower case; ("",) for a log without events
    offsets: np.ndarray  # [user + 1] int64: user u has the rows offsets[u]:offsets[u + 1]
    item: np.ndarray  # [row] int32
    time: np.ndarray  # [row] int64, microseconds since 1970 in UTC
    event: np.ndarray  # [row] int16
    weight: np.ndarray  # [row, objective] float64; 0 where the objective does not select the row

    def __len__(self) -> int:
        return len(self.item)

    @cached_property
    def user(self) -> np.ndarray:
        """[row] int32: each row's user."""
        return np.repeat(np.arange(len(self.user_ids), dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def history_length(self) -> np.ndarray:
        """[row] int32: how many rows of the same user are strictly earlier."""
        lengths = np.empty(len(self), np.int32)
        for rows in user_blocks(self.offsets):
            time, bounds = self.time[rows], self.block_offsets(rows)
            opens_request = np.r_[True, time[1:] != time[:-1]]
            opens_request[bounds[:-1]] = True
            request_start = np.maximum.accumulate(np.arange(len(time)) * opens_request)
            lengths[rows] = request_start - np.repeat(bounds[:-1], np.diff(bounds))
        return lengths

    def item_counts(self, row_mask: np.ndarray | None = None) -> np.ndarray:
        """[item] int64: rows per item, among the marked rows or all."""
        counts = np.zeros(len(self.item_ids), np.int64)
        for rows in user_blocks(self.offsets):
            np.add.at(counts, self.item[rows][... if row_mask is None else row_mask[rows]], 1)
        return counts

    def select(self, row_mask: np.ndarray) -> "Log":
        """The marked rows, with users, items and events renumbered over them alone."""
        has_item = np.zeros(len(self.item_ids), bool)
        has_event = np.zeros(len(self.event_names), bool)
        columns = (self.item, self.time, self.event, self.weight)
        size = np.count_nonzero(row_mask)
        item, time, event, weight = (np.empty((size, *c.shape[1:]), c.dtype) for c in columns)
        ends, done = [np.zeros(1, np.int64)], 0
        for rows in user_blocks(self.offsets):
            kept = np.flatnonzero(row_mask[rows])
            target = slice(done, done + len(kept))
            for column, copy in zip(columns, (item, time, event, weight), strict=True):
                copy[target] = column[rows].take(kept, axis=0)
            has_item[item[target]] = has_event[event[target]] = True
            ends.append(done + np.searchsorted(kept, self.block_offsets(rows)[1:]))
            done = target.stop
        offsets = np.concatenate(ends)
        has_user, offsets = np.diff(offsets) > 0, np.unique(offsets)
        new_item, new_event = np.cumsum(has_item, dtype=np.int32) - 1, np.cumsum(has_event) - 1
        for rows in user_blocks(offsets):
            item[rows], event[rows] = new_item[item[rows]], new_event[event[rows]]
        users, items = self.user_ids.filter(has_user), self.item_ids.filter(has_item)
        names = tuple(self.event_names[index] for index in np.flatnonzero(has_event))
        return Log(users, items, names, offsets, item, time, event, weight)

    def timed_by_position(self) -> "Log":
        """For a log without times: each user's rows a second apart, from 0.

        Counted from the end, a time would tell how near the held-out rows are.
        """
        return replace(self, time=self.history_length.astype(np.int64) * SECOND)

    def digest(self) -> str:
        """A hash of the content: equal for equal logs, whatever files they came from."""
        sizes = (len(self.user_ids), len(self.item_ids), self.weight.shape, self.event_names)
        content = hashlib.sha256(ascii(sizes).encode())
        for ids in (self.user_ids, self.item_ids):
            for start in range(0, len(ids), BLOCK_ROWS):
                content.update(ascii(ids[start : start + BLOCK_ROWS].to_pylist()).encode())
        for column in (self.offsets, self.item, self.time, self.event, self.weight):
            content.update(np.ascontiguousarray(column).data)
        return content.hexdigest()

    def block_offsets(self, rows: slice) -> np.ndarray:
        """The offsets of a block's users, counted from its first row."""
        first, last = np.searchsorted(self.offsets, [rows.start, rows.stop])
        return self.offsets[first : last + 1] - rows.start
