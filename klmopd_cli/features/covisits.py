"""Which items the same users have at about the same time."""

import numpy as np
from scipy import sparse

from klmopd_cli.data.ragged import best_per_group, rank_in_run
from klmopd_cli.features.histories import HOUR, Histories

MAX_ITEMS = 250_000  # only the most counted items get neighbours
MAX_ROWS = 600_000  # paired at once; past this, a sample of their users
SPAN = 16  # a row is paired with this many rows before it
NEIGHBOURS = 24
LASTING_STRENGTH = 0.25  # of a pair far apart in time; one of the same moment has 1 more
PSEUDO_DEGREE = 5  # so that a rare item's only pair does not look certain


def linked_items(past: Histories, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The items that get neighbours, and each item's index among them, or their count."""
    size = len(past.item_index)
    counts = np.bincount(past.item, minlength=size)[:size]
    linked = np.sort(np.argsort(-counts, kind="stable")[:most])
    link_row = np.full(size, len(linked), dtype=np.int32)
    link_row[linked] = np.arange(len(linked))
    return linked, link_row


def pairs(past: Histories, rows: np.ndarray, link_row: np.ndarray, size: int) -> sparse.csr_array:
    """How strongly `rows` tie their items to the items that their users had just before."""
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
    forward = sparse.csr_array(entries, shape=(size, size))
    return forward + forward.T


def nearest(pairs: sparse.csr_array, linked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[linked item + 1, neighbour]` twice: the items, and their affinity. Its last row is 0."""
    neighbours = np.zeros((len(linked) + 1, NEIGHBOURS), dtype=np.int32)
    affinity = np.zeros(neighbours.shape, dtype=np.float16)
    entries = pairs.tocoo()
    degree = pairs.sum(axis=1) + PSEUDO_DEGREE
    strength = entries.data / np.sqrt(degree[entries.row])
    best = best_per_group(entries.row, strength, NEIGHBOURS)
    cell = (entries.row[best], rank_in_run(entries.row[best]))
    neighbours[cell], affinity[cell] = linked[entries.col[best]], strength[best]
    return neighbours, affinity
