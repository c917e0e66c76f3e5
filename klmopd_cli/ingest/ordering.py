"""From rows in any order to a `Log` in its canonical order."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.log import BLOCK_ROWS, Log, user_blocks
from klmopd_cli.data.ragged import run_heads, run_starts

DENSE_DIGITS = 8  # IDs this short can index a table


def number_by_text(chunks: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts, sorted, and each row's index among them. Empties `chunks`."""
    numbers = np.empty(sum(map(len, chunks)), np.int32)
    if len(numbers) > BLOCK_ROWS and all(map(_are_small_integers, chunks)):  # spares the hashing
        _pour(chunks, numbers)
        seen = np.zeros(numbers.max() + 1, bool)
        seen[numbers] = True
        codes = np.flatnonzero(seen)
        texts = pa.array(codes).cast(pa.string())
    else:
        encoded = pa.chunked_array(chunks, pa.string()).dictionary_encode().chunks
        texts = encoded[-1].dictionary if encoded else pa.array([], pa.string())  # all share it
        chunks[:] = [chunk.indices for chunk in encoded]
        del encoded
        _pour(chunks, numbers)
        codes = np.arange(len(texts))
    order = pc.sort_indices(texts)
    rank = np.empty(codes.max(initial=0) + 1, np.int32)
    rank[codes[order.to_numpy()]] = np.arange(len(texts))
    for start in range(0, len(numbers), BLOCK_ROWS):
        numbers[start : start + BLOCK_ROWS] = rank.take(numbers[start : start + BLOCK_ROWS])
    return texts.take(order), numbers


def _are_small_integers(ids: pa.Array) -> bool:
    """And written in the one plain way, since `007` is not `7`."""
    length = pc.binary_length(ids).to_numpy()
    padded = pc.starts_with(ids, "0").to_numpy(zero_copy_only=False) & (length > 1)
    digits = pc.all(pc.ascii_is_decimal(ids), min_count=0).as_py()
    return bool(digits and length.max(initial=0) <= DENSE_DIGITS and not padded.any())


def _pour(chunks: list[pa.Array], numbers: np.ndarray) -> None:
    done = 0
    while chunks:
        chunk = chunks.pop(0)
        chunk = chunk if chunk.type == pa.int32() else chunk.cast(pa.int32())
        numbers[done : done + len(chunk)] = chunk.to_numpy()
        done += len(chunk)


def _each(work: Callable, tasks: Iterable, rows: int) -> list:
    """Threads, and handing memory back, cost more than they save on a few rows."""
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

    # Sorting the user and the row's index as one integer is many times faster than an argsort.
    order = user.astype(np.int64)
    del user
    order <<= 32
    for start in range(0, len(order), BLOCK_ROWS):
        order[start : start + BLOCK_ROWS] += np.arange(start, min(start + BLOCK_ROWS, len(order)))
    order.sort()
    offsets = np.searchsorted(order, np.arange(len(user_ids) + 1) << 32)
    order &= 0xFFFFFFFF
    for key in columns:
        columns[key] = columns[key].take(order, axis=0)
    del order
    tie_breaks = columns.pop("order", None)
    log = Log(user_ids, item_ids, tuple(names), offsets, **columns)

    def sort_block(rows: slice) -> None:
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


def _sorted_by(keys: list[np.ndarray]) -> np.ndarray:
    table = pa.record_batch(keys, names=[str(index) for index in range(len(keys))])
    order = pc.sort_indices(table, [(name, "ascending") for name in table.schema.names])
    return order.to_numpy().view(np.int64)
