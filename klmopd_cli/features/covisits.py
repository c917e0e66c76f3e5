"""Which items the same users have at about the same time."""

from functools import partial

import numpy as np
from scipy import sparse

from klmopd_cli.data.ragged import best_per_group, rank_in_run
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.features.histories import HOUR, Histories
from klmopd_cli.features.sparse_products import times
from klmopd_cli.features.vectors import as_bytes, leading_directions, unit

MAX_ITEMS = 250_000  # only the most counted items get neighbours
MAX_ROWS = 600_000  # paired at once; past this, a sample of their users
SPAN = 16  # a row is paired with this many rows before it
NEIGHBOURS = 24
LASTING_STRENGTH = 0.25  # of a pair far apart in time; one of the same moment has 1 more
PSEUDO_DEGREE = 5  # so that a rare item's only pair does not look certain
DIMENSION = 64
ROUNDS = 5  # each spreads an item's vector one link further


def linked_items(past: Histories, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The items that get neighbours, and each item's index among them, or their count."""
    size, counts = len(past.item_index), past.item_counts
    linked = np.sort(np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))])
    link_row = np.full(size, len(linked), dtype=np.int32)
    link_row[linked] = np.arange(len(linked))
    return linked, link_row


def pairs(past: Histories, rows: np.ndarray, link_row: np.ndarray, size: int) -> sparse.csr_array:
    """`[earlier item, later item]`: how strongly `rows` follow the rows just before them."""
    log = past.log
    rows = rows[log.user[rows] % (1 + len(rows) // MAX_ROWS) == 0]
    distances = np.arange(1, SPAN + 1)
    index, step = np.nonzero(distances <= (rows - past.user_start(rows))[:, None])
    later, earlier = rows[index], rows[index] - distances[step]
    known = np.flatnonzero(past.item[earlier] < len(link_row))
    later, earlier, step = later[known], earlier[known], step[known]
    source, target = link_row[past.item[earlier]], link_row[past.item[later]]
    hours = (log.time[later] - log.time[earlier]) / HOUR
    strength = (LASTING_STRENGTH + 1 / (1 + hours)) / np.sqrt(distances[step])
    kept = (source != target) & (np.maximum(source, target) < size)
    entries = (strength[kept].astype(np.float32), (source[kept], target[kept]))
    return sparse.csr_array(entries, shape=(size, size))


def nearest(forward: sparse.csr_array, linked: np.ndarray) -> tuple[np.ndarray, ...]:
    """From `pairs`: `neighbours`, `affinity`, `forward_affinity` and `covisit_vectors`."""
    neighbours = np.zeros((len(linked) + 1, NEIGHBOURS), dtype=np.int32)
    affinity, forward_affinity = np.zeros((2, *neighbours.shape), dtype=np.float16)
    # As a complex number, each pair carries both of its directions through one sort.
    entries = (forward + forward.T * np.complex64(1j)).tocoo()
    total = entries.data.real + entries.data.imag
    damping = (np.bincount(entries.row, total, len(linked)) + PSEUDO_DEGREE).astype("f") ** -0.5
    strength = total * damping[entries.row]
    best = best_per_group(entries.row, strength, NEIGHBOURS)
    item, other = entries.row[best], entries.col[best]
    cell = (item, rank_in_run(item))
    neighbours[cell], affinity[cell] = linked[other], strength[best]
    forward_affinity[cell] = entries.data.real[best] * damping[item]

    cosine = strength * damping[entries.col]
    links = sparse.csr_array((cosine, (entries.row, entries.col)), forward.shape)
    noise = random_stream(0, "covisits", 0).standard_normal((len(linked), DIMENSION), np.float32)
    vectors = leading_directions(partial(times, links), noise, ROUNDS)
    return neighbours, affinity, forward_affinity, as_bytes(unit(vectors))
