"""A log in a model's terms: its items and events numbered by an `ItemIndex`."""

from functools import cached_property
from time import time_ns

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.log import Log
from klmopd_cli.data.times import SECOND
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.features.user_item import UserItemFeatures, user_item_features

HOUR = 3600 * SECOND
GAP_BUCKETS = 32  # doublings of a second, which reach past 30 years
MAX_RELATIVE_WEIGHT = 1e4  # so that an absurd row does not swamp the running totals after it


def now() -> int:
    return time_ns() // 1000


class Histories:
    """A request is named by its `end`: one past the last row of its history."""

    def __init__(self, log: Log, item_index: ItemIndex) -> None:
        self.log = log
        self.item_index = item_index
        known = item_index.find(log.item_ids)
        # An item outside the catalogue is numbered after it, by its number in the log.
        numbers = np.where(known >= 0, known, len(item_index) + np.arange(len(known)))
        self.item = numbers.astype(np.int32)[log.item]
        events = item_index.event_names
        codes = [events.index(name) + 1 if name in events else 0 for name in log.event_names]
        self.event = np.array(codes, dtype=np.int8)[log.event]

    @property
    def item_span(self) -> int:
        """Every number in `item` is below this."""
        return len(self.item_index) + len(self.log.item_ids)

    @cached_property
    def item_counts(self) -> np.ndarray:
        """`[item of the catalogue]`: its rows."""
        size = len(self.item_index)
        return np.bincount(self.item, minlength=size)[:size]

    def item_ids(self, items: np.ndarray) -> pa.Array:
        """The IDs of items that are numbered as in `item`."""
        size = len(self.item_index)
        known = self.item_index.item_ids.take(np.minimum(items, size - 1))
        unknown = self.log.item_ids.take(np.maximum(items - size, 0))
        return pc.if_else(items < size, known.cast(unknown.type), unknown)

    def user_start(self, rows: np.ndarray) -> np.ndarray:
        return self.log.offsets[self.log.user[rows]]

    def history_end(self, rows: np.ndarray) -> np.ndarray:
        """One past the last strictly earlier row of the same user."""
        return self.user_start(rows) + self.log.history_length[rows]

    def request_time(self, ends: np.ndarray) -> np.ndarray:
        """The time of the row after each history. A request after a user's last row comes now."""
        is_logged = ends < self.log.offsets[self.log.user[ends - 1] + 1]
        return np.where(is_logged, self.log.time.take(ends, mode="clip"), now())

    @cached_property
    def user_hash(self) -> np.ndarray:
        """`[user]`: it depends on the ID alone, so it is the same in any part of the log."""
        ids = self.log.user_ids.to_numpy(zero_copy_only=False)
        return (pd.util.hash_array(ids, categorize=False) >> np.uint64(1)).astype(np.int64)

    def gap_bucket(self, rows: np.ndarray) -> np.ndarray:
        """The time since the user's previous row, in doublings; 0 for their first row."""
        seconds = np.maximum(self.log.time[rows] - self.log.time[rows - 1], 0) / SECOND
        doublings = np.minimum(1 + np.ceil(np.log2(1 + seconds)), GAP_BUCKETS - 1)
        return np.where(rows > self.user_start(rows), doublings.astype(np.int64), 0)

    def relative_weight(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.minimum(self.log.weight[rows] / self.item_index.weight_scale, MAX_RELATIVE_WEIGHT)

    @cached_property
    def user_item(self) -> UserItemFeatures:
        events = len(self.item_index.event_names)
        return user_item_features(self.log, self.event, events, self.relative_weight)
