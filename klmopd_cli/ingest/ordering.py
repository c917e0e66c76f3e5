"""From rows in any order to a `Log` in its canonical order."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.log import BLOCK_ROWS, Log, user_blocks
from klmopd_cli.data.ragged import run_heads, run_starts, stable_order
from klmopd_cli.ingest.values import dictionary_of, hashed

DENSE_DIGITS = 8  # such IDs can index an array, which halves the time that hashing them takes


def number_by_text(chunks: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts, sorted, and each row's index among them. Empties `chunks`."""
    if sum(map(len, chunks)) > BLOCK_ROWS and all(map(_are_small_integers, chunks)):
        codes = [chunks.pop(0).cast(pa.int32()).to_numpy() for _ in range(len(chunks))]
        is_used = np.zeros(10**DENSE_DIGITS, bool)
        for each in codes:
            is_used[each] = True
        used = np.flatnonzero(is_used)
        texts = pa.array(used).cast(pa.string())
    else:
        texts, codes = dictionary_of(chunks)
        used = np.arange(len(texts))
        chunks.clear()
    order = pc.sort_indices(texts)
    rank = np.empty(used.max(initial=0) + 1, np.int32)
    rank[used[order.to_numpy()]] = np.arange(len(texts))
    codes = [rank.take(codes.pop(0)) for _ in range(len(codes))]  # frees each as it goes
    return texts.take(order), np.concatenate(codes) if codes else np.empty(0, np.int32)


def _are_small_integers(ids: pa.Array) -> bool:
    """With no leading zeros, since `007` and `7` are two IDs."""
    length = pc.binary_length(ids).to_numpy()
    padded = np.asarray(pc.starts_with(ids, "0")) & (length > 1)
    digits = pc.all(pc.ascii_is_decimal(ids), min_count=0).as_py()
    return bool(digits and length.max(initial=0) <= DENSE_DIGITS and not padded.any())


def _each(work: Callable, tasks: Iterable, rows: int) -> list:
    """On a large log, uses threads and returns the memory that Arrow has freed to the system."""
    if rows <= BLOCK_ROWS:
        return list(map(work, tasks))
    pa.default_memory_pool().release_unused()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, tasks))
    pa.default_memory_pool().release_unused()
    return results


def ordered_log(
    users: list[pa.Array], items: list[pa.Array], columns: dict[str, np.ndarray], events: list[str]
) -> Log:
    """`columns` has event, time, weight and perhaps order. Frees its arguments as it goes."""
    size = len(columns["time"])
    (item_ids, columns["item"]), (user_ids, user) = _each(number_by_text, [items, users], size)
    present = np.zeros(len(events), bool)
    present[columns["event"]] = True
    names = sorted(events[number] for number in np.flatnonzero(present))
    rank = np.array([bisect_left(names, name) for name in events], np.int16)
    columns["event"] = rank[columns["event"]]

    offsets, order = np.r_[0, np.bincount(user).cumsum()], stable_order(user)
    del user
    for key in columns:
        columns[key] = columns[key].take(order, axis=0)
    del order
    tie_breaks = columns.pop("order", None)
    log = Log(user_ids, item_ids, tuple(names), offsets, **columns)

    def sort_block(rows: slice) -> None:
        """The rows are grouped by user already. This sorts each user's own."""
        bounds, time = log.block_offsets(rows), log.time[rows]
        user = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        if tie_breaks is not None:  # rows that share a time are set one microsecond apart
            within = _sorted_by([user, time, tie_breaks[rows]])
            steps = np.cumsum(run_heads(user, time[within], tie_breaks[rows][within]))
            time[within] += steps - steps[run_starts(run_heads(user, time[within]))]
        within = _sorted_by([user, time, log.item[rows], log.event[rows], *log.weight[rows].T])
        for column in columns.values():
            column[rows] = column[rows].take(within, axis=0)

    _each(sort_block, user_blocks(offsets), size)
    return log


def as_sequences(log: Log) -> Log:
    """Timed by position, and with its items in the order of a hash of their IDs.

    Papers' files number items as they first appear, so an ID's value hints at the target, and
    must break no tie. No two rows of a user share a time, so the rows' order stays canonical.
    """
    if not len(log):
        return log
    order = np.argsort(hashed(log.item_ids), kind="stable")
    item = np.argsort(order).astype(np.int32)[log.item]
    return replace(log, item_ids=log.item_ids.take(order), item=item).timed_by_position()


def _sorted_by(keys: list[np.ndarray]) -> np.ndarray:
    table = pa.record_batch(keys, names=[str(index) for index in range(len(keys))])
    order = pc.sort_indices(table, [(name, "ascending") for name in table.schema.names])
    return order.to_numpy().view(np.int64)
