"""From rows in any order to a `Log` in its canonical order."""

from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.log import BLOCK_ROWS, Log, user_blocks

DENSE_DIGITS = 8  # IDs this short can index a table


def number_by_text(chunks: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts, sorted, and each row's index among them. Empties `chunks`."""
    numbers = np.empty(sum(map(len, chunks)), np.int32)
    if all(map(_are_small_integers, chunks)):  # several times faster than hashing
        _pour(chunks, numbers)
        seen = np.zeros(numbers.max() + 1, bool)
        seen[numbers] = True
        codes = np.flatnonzero(seen)
        texts = pa.array(codes).cast(pa.string())
    else:
        encoded = pa.chunked_array(chunks, pa.string()).dictionary_encode().chunks
        texts = encoded[-1].dictionary  # all chunks share it
        chunks[:] = [chunk.indices for chunk in encoded]
        del encoded
        _pour(chunks, numbers)
        codes = np.arange(len(texts))
    order = pc.sort_indices(texts).to_numpy()
    rank = np.empty(codes[-1] + 1, np.int32)
    rank[codes[order]] = np.arange(len(texts))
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
        numbers[done : done + len(chunk)] = chunk.cast(pa.int32()).to_numpy()
        done += len(chunk)
    pa.default_memory_pool().release_unused()


def ordered_log(
    ids: dict[str, list[pa.Array]], columns: dict[str, np.ndarray], events: list[str]
) -> Log:
    """From chunks of users and items, and event, time and weight. Frees them as it goes."""
    pa.default_memory_pool().release_unused()
    with ThreadPoolExecutor(2) as pool:
        numbered = pool.map(number_by_text, [ids["item"], ids["user"]])
        (item_ids, columns["item"]), (user_ids, user) = numbered
    pa.default_memory_pool().release_unused()
    names = sorted(events[number] for number in pc.unique(columns["event"]).to_pylist())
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
    for key in ("item", "event", "time", "weight"):
        columns[key] = columns[key].take(order, axis=0)
    del order
    log = Log(user_ids, item_ids, tuple(names), offsets, **columns)

    def sort_block(rows: slice) -> None:
        bounds = log.block_offsets(rows)
        keys = [np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))]
        keys += [log.time[rows], log.item[rows], log.event[rows], *log.weight[rows].T]
        table = pa.record_batch({str(index): key for index, key in enumerate(keys)})
        within = pc.sort_indices(table, [(name, "ascending") for name in table.schema.names])
        for column in columns.values():
            column[rows] = column[rows].take(within.to_numpy().view(np.int64), axis=0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(sort_block, user_blocks(offsets)))
    return log
