"""A log in a model's terms, with what each row says about its user's dealings with its item."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.log import Log, user_blocks
from klmopd_cli.data.ragged import rank_in_run, run_heads, run_starts, stable_order

MAX_EVENTS = 8  # rarer event types share the code 0 with those never seen
GAP_BUCKETS = 32
FEW_IDS = 20  # IDs are few if the catalogue has this many times more
SECOND = 1_000_000
HABIT_HALF_LIVES = np.array([2, 8], dtype=np.float32)  # visits


@dataclass(frozen=True)
class Vocabulary:
    """What a model knows by name. It comes from the rows before the test window alone."""

    item_ids: pa.Array  # [item] the catalogue, sorted
    event_names: tuple[str, ...]  # coded from 1
    weight_scale: np.ndarray  # [objective] the median positive weight

    @classmethod
    def of(cls, log: Log, earlier: np.ndarray, in_catalogue: np.ndarray) -> Self:
        """`earlier` marks the log's rows before the test window."""
        counts = np.zeros(len(log.event_names), dtype=np.int64)
        for block in user_blocks(log.offsets):
            counts += np.bincount(log.event[block][earlier[block]], minlength=len(counts))
        commonest = np.sort(np.argsort(-counts, kind="stable")[:MAX_EVENTS])
        positives = (weight[earlier & (weight > 0)] for weight in log.weight.T)
        return cls(
            log.item_ids.filter(pa.array(in_catalogue)),
            tuple(log.event_names[event] for event in commonest if counts[event]),
            np.array([np.median(weight, overwrite_input=True) for weight in positives]),
        )

    def __len__(self) -> int:
        return len(self.item_ids)

    def find(self, item_ids: pa.Array) -> np.ndarray:
        """Each ID's place in the catalogue, or -1."""
        if len(item_ids) * FEW_IDS < len(self):  # hashing the catalogue would outlast a request
            wanted = item_ids.to_numpy(zero_copy_only=False)
            places = self._sorted_texts.searchsorted(wanted)
            return np.where(self._sorted_texts.take(places, mode="clip") == wanted, places, -1)
        places = pc.index_in(item_ids, value_set=self.item_ids.cast(item_ids.type))
        return places.fill_null(-1).to_numpy()

    @cached_property
    def _sorted_texts(self) -> np.ndarray:
        return self.item_ids.to_numpy(zero_copy_only=False)


class Dealings(NamedTuple):
    """Per row, the user's dealings with the row's item up to and including that row."""

    first: np.ndarray  # [row] the first row with this user and item
    following: np.ndarray  # [row] the next such row, or the number of rows
    visit: np.ndarray  # [row] how many distinct times the user had before
    pause: np.ndarray  # [row] visits since the previous visit with this item; 0 if none
    totals: np.ndarray  # [row, 1 + event + objective] log1p of rows, rows by event, and weights
    habits: np.ndarray  # [row, half-life, 1 + objective] log1p of decayed rows and weights


class Histories:
    def __init__(self, log: Log, vocabulary: Vocabulary) -> None:
        self.log = log
        self.vocabulary = vocabulary
        places = vocabulary.find(log.item_ids)
        # An item outside the catalogue is numbered after it, by its number in the log.
        numbers = np.where(places >= 0, places, len(vocabulary) + np.arange(len(places)))
        self.item = numbers.astype(np.int32)[log.item]
        known = vocabulary.event_names
        codes = [known.index(name) + 1 if name in known else 0 for name in log.event_names]
        self.event = np.array(codes, dtype=np.int8)[log.event]

    def item_ids(self, items: np.ndarray) -> pa.Array:
        """The IDs of items that are numbered as in `item`."""
        size, is_known = len(self.vocabulary), items < len(self.vocabulary)
        known = self.vocabulary.item_ids.take(np.minimum(items, size - 1))
        unknown = self.log.item_ids.take(np.maximum(items - size, 0))
        return pc.if_else(is_known, known.cast(unknown.type), unknown)

    def user_start(self, rows: np.ndarray) -> np.ndarray:
        return self.log.offsets[self.log.user[rows]]

    def history_end(self, rows: np.ndarray) -> np.ndarray:
        """One past the last strictly earlier row of the same user. It identifies a request."""
        return self.user_start(rows) + self.log.history_length[rows]

    def gap_bucket(self, rows: np.ndarray) -> np.ndarray:
        """The time since the user's previous row, in doublings; 0 for their first row."""
        seconds = np.maximum(self.log.time[rows] - self.log.time[rows - 1], 0) / SECOND
        doublings = np.minimum(1 + np.ceil(np.log2(1 + seconds)), GAP_BUCKETS - 1)
        return doublings.astype(np.int64) * (rows > self.user_start(rows))

    def relative_weight(self, rows: np.ndarray | slice) -> np.ndarray:
        # The ceiling keeps an absurd row from swamping the running totals of the rows after it.
        return np.minimum(self.log.weight[rows] / self.vocabulary.weight_scale, 1e4)

    @cached_property
    def dealings(self) -> Dealings:
        size = len(self.log)
        columns = 1 + len(self.vocabulary.event_names) + self.log.weight.shape[1]
        first, following, visit = np.empty((3, size), dtype=np.int32)
        totals = np.empty((size, columns), dtype=np.float16)
        habits = np.empty((size, len(HABIT_HALF_LIVES), 1 + self.log.weight.shape[1]), np.float16)
        dealings = Dealings(first, following, visit, np.empty(size, dtype=np.int16), totals, habits)
        for block in user_blocks(self.log.offsets):
            self._fill_dealings(dealings, block)
        return dealings

    def _fill_dealings(self, dealings: Dealings, block: slice) -> None:
        user = self.log.user[block] - self.log.user[block.start]
        visits = np.cumsum(run_heads(user, self.log.time[block]))
        dealings.visit[block] = visits - visits[run_starts(run_heads(user))]

        pair = user.astype(np.int64) * len(self.log.item_ids) + self.log.item[block]
        order = stable_order(pair)
        heads = run_heads(pair[order])
        starts = run_starts(heads)
        rows = order + block.start
        dealings.first[rows] = rows[starts]
        dealings.following[rows] = np.where(np.roll(heads, -1), len(self.log), np.roll(rows, -1))
        visit = dealings.visit[rows]
        earlier = np.maximum(run_starts(run_heads(pair[order], visit)) - 1, starts)
        dealings.pause[rows] = np.minimum(visit - visit[earlier], np.iinfo(np.int16).max)

        events = np.arange(1, len(self.vocabulary.event_names) + 1)
        amounts = np.column_stack(
            [np.ones(len(rows)), self.event[rows, None] == events, self.relative_weight(rows)]
        )
        undivided = np.delete(amounts, events, axis=1)
        dealings.habits[rows] = np.log1p(_decayed_sums(undivided, visit, rank_in_run(starts)))
        # Whole numbers sum exactly, so a user's totals never depend on the users before them.
        amounts = np.rint(amounts * 1024).astype(np.int64)
        running = np.cumsum(amounts, axis=0)
        running -= (running - amounts)[starts]
        dealings.totals[rows] = np.log1p(running.astype(np.float32) / 1024)


def fading(visits: np.ndarray) -> np.ndarray:
    """`[entry, half-life, 1]`: what is left of a habit after so many visits."""
    return np.exp2(-visits.astype(np.float32)[:, None] / HABIT_HALF_LIVES)[..., None]


def _decayed_sums(amounts: np.ndarray, visit: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Running sums within runs. Each round doubles how far back a sum reaches."""
    sums = np.repeat(amounts[:, None].astype(np.float32), len(HABIT_HALF_LIVES), axis=1)
    reach, later = 1, np.flatnonzero(rank)
    while len(later):
        sums[later] += sums[later - reach] * fading(visit[later] - visit[later - reach])
        reach *= 2
        later = later[rank[later] >= reach]
    return sums
