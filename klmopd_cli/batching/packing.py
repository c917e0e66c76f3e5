"""Where histories and queries sit in the rectangles that attention works on.

A *segment* is a run of one user's rows. A causal encoder reads it once for every request that
ends inside it. Segments are packed into *sequences* of one length. For cross-attention, the queries
of a sequence are put into *groups* with a fixed number of *slots*.
"""

from typing import NamedTuple

import numpy as np

from klmopd_cli.data.ragged import run_heads, spread, stable_order

GROUP_OVERHEAD = 16  # making a group's keys and values costs about as much as this many slots


class Packing(NamedTuple):
    row: np.ndarray  # [sequence, position] the log's row; padding repeats a real one
    segment: np.ndarray  # [sequence, position] -1 for padding
    last: np.ndarray  # [request] the flat position of the history's last row
    group_sequence: np.ndarray  # [group]
    group_queries: np.ndarray  # [group, slot] empty slots repeat a real query
    query_slot: np.ndarray  # [query] its flat slot
    in_order: bool  # query, request, sequence and group are all numbered alike


def one_per_sequence(starts: np.ndarray, ends: np.ndarray, positions: int) -> Packing:
    """For search, where requests of like length are batched and each has many beams."""
    requests, lengths, position = np.arange(len(ends)), ends - starts, np.arange(positions)
    row = np.minimum(starts[:, None] + position, ends[:, None] - 1)
    segment = np.where(position < lengths[:, None], requests[:, None], -1)
    last = requests * positions + lengths - 1
    return Packing(row, segment, last, requests, requests[:, None], requests, True)


def packed(
    starts: np.ndarray,
    ends: np.ndarray,
    query_request: np.ndarray,
    causal: bool,
    positions: int | None = None,
    group_size: int | None = None,
) -> Packing:
    """For training. `ends` ascend, so requests that can share a segment are neighbours.

    The two sizes, unless given, are those that waste least on this batch.
    """
    heads = run_heads(starts if causal else ends)
    request_segment = np.cumsum(heads) - 1
    segment_start = starts[heads]
    lengths = ends[np.roll(heads, -1)] - segment_start
    positions = positions or int(lengths.max())
    origin = _pack(lengths.tolist(), positions)
    size = (int(origin.max()) // positions + 1) * positions

    owner, rows = spread(segment_start, lengths)
    filled = rows + (origin - segment_start)[owner]
    row, segment = np.full(size, rows[0]), np.full(size, -1)
    row[filled], segment[filled] = rows, owner
    last = origin[request_segment] + ends - starts - 1
    groups = _group_queries(last[query_request] // positions, group_size)
    return Packing(row.reshape(-1, positions), segment.reshape(-1, positions), last, *groups, False)


def _pack(lengths: list[int], positions: int) -> np.ndarray:
    """Each segment's flat position. A sequence keeps taking the longest segment that fits."""
    waiting: list[list[int]] = [[] for _ in range(positions + 1)]
    for segment, length in enumerate(lengths):
        waiting[length].append(segment)
    origin, sequence, left, longest = [0] * len(lengths), 0, len(lengths), positions
    while left:
        while not waiting[longest]:
            longest -= 1
        used, length = 0, longest
        while length:
            if waiting[length]:
                origin[waiting[length].pop()] = sequence * positions + used
                used, left = used + length, left - 1
                length = min(length, positions - used)
            else:
                length -= 1
        sequence += 1
    return np.array(origin)


def _group_queries(
    query_sequence: np.ndarray, size: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts = np.bincount(query_sequence)
    if size is None:
        sizes = np.arange(1, counts.max() + 1)
        groups_by_size = (-(-counts // sizes[:, None])).sum(1)
        size = int(sizes[np.argmin(groups_by_size * (sizes + GROUP_OVERHEAD))])
    groups = -(-counts // size)
    group_sequence = np.repeat(np.arange(len(counts)), groups)
    order = stable_order(query_sequence)
    query_slot = np.empty_like(order)
    query_slot[order] = spread((np.cumsum(groups) - groups) * size, counts)[1]
    group_queries = np.repeat(order[np.cumsum(counts) - counts][group_sequence], size)
    group_queries[query_slot] = np.arange(len(query_slot))
    return group_sequence, group_queries.reshape(-1, size), query_slot
