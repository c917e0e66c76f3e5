"""Index arithmetic on flat arrays that hold one run of entries per group."""

import numpy as np


def spread(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The group and the index of every entry of the ranges `starts[g] : starts[g] + lengths[g]`."""
    group = np.repeat(np.arange(len(lengths)), lengths)
    shift = starts - (np.cumsum(lengths) - lengths)
    return group, np.arange(len(group)) + shift[group]


def pieces(values: np.ndarray, size: int) -> list[np.ndarray]:
    """`values` in order, `size` at a time."""
    return np.split(values, range(size, len(values), size))


def run_heads(*columns: np.ndarray) -> np.ndarray:
    """True at each entry that differs from the one before it in any column."""
    heads = np.zeros(len(columns[0]), dtype=bool)
    heads[:1] = True
    for column in columns:
        heads[1:] |= column[1:] != column[:-1]
    return heads


def run_starts(heads: np.ndarray) -> np.ndarray:
    """For each entry, the index at which its run begins."""
    return np.maximum.accumulate(np.arange(len(heads)) * heads)


def rank_in_run(group: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... within each run of equal values."""
    return np.arange(len(group)) - run_starts(run_heads(group))


def count_lower(values: np.ndarray) -> np.ndarray:
    """For each entry, how many are strictly lower. Binary searches would miss the cache."""
    order, lower = np.argsort(values), np.empty(len(values), dtype=np.int64)
    lower[order] = run_starts(run_heads(values[order]))
    return lower


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of non-negative integers that leave room in 63 bits for their index.

    NumPy sorts values with SIMD, several times faster than it sorts indices.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    packed = (keys.astype(np.int64) << bits) | np.arange(len(keys))
    packed.sort()
    return packed & ((1 << bits) - 1)


def best_per_group(group: np.ndarray, score: np.ndarray, count: int) -> np.ndarray:
    """Indices of each group's `count` highest non-negative scores; earlier entries win ties."""
    # The bits of a non-negative float32 sort as the number does. The last 8 are rounding noise.
    descending = (0x7FFFFFFF - score.astype(np.float32).view(np.int32)) >> 8
    order = stable_order((group.astype(np.int64) << 23) | descending)
    return order[rank_in_run(group[order]) < count]
