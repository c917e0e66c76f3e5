"""Two tables of similar items, from the rows that a snapshot counts."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from klmopd_cli.baselines.requests import of_some_users
from klmopd_cli.data.ragged import best_per_group, pieces, rank_in_run
from klmopd_cli.data.randomness import hash_to_unit
from klmopd_cli.features import covisits
from klmopd_cli.features.histories import Histories

# For one table. Past these, a sample of the users is paired.
MAX_ROWS, MAX_PAIRS = 1_500_000, 30_000_000
ROWS_PER_USER = 100  # only the newest count, since a user's pairs grow with their square
# An item has as many neighbours as `TABLE_ENTRIES` allows, within these bounds.
TABLE_ENTRIES, MIN_NEIGHBOURS, MAX_NEIGHBOURS = 1_000_000, 40, 200


class Neighbours(NamedTuple):
    """`[item, item]` cosines, of each item's nearest only."""

    by_visit: sparse.csr_array  # had at about the same time
    by_user: sparse.csr_array  # had by the same users, at any time

    @classmethod
    def of(cls, past: Histories, is_counted: np.ndarray) -> Self:
        is_usable = is_counted & (past.item < len(past.item_index))
        rows = of_some_users(past.log, is_usable, MAX_ROWS)
        return cls(_by_visit(past, rows), _by_user(past, rows))


def _by_visit(past: Histories, rows: np.ndarray) -> sparse.csr_array:
    size = len(past.item_index)
    pairs = sparse.csr_array((size, size), dtype=np.float32)
    for piece in pieces(rows, covisits.MAX_ROWS - 1):  # a larger piece would be sampled again
        pairs += covisits.pairs(past, piece, np.arange(size, dtype=np.int32), size)
    pairs += pairs.T
    return _nearest(pairs, pairs.sum(axis=1) + covisits.PSEUDO_DEGREE)


def _by_user(past: Histories, rows: np.ndarray) -> sparse.csr_array:
    log = past.log
    rows = rows[rank_in_run(log.user[rows[::-1]])[::-1] < ROWS_PER_USER]
    users, user, lengths = np.unique(log.user[rows], return_inverse=True, return_counts=True)
    share = MAX_PAIRS / max(np.square(lengths).sum(), 1)
    is_chosen = (hash_to_unit(users, 1) < share)[user]
    cells, shape = (user[is_chosen], past.item[rows[is_chosen]]), (len(users), len(past.item_index))
    had = sparse.csr_array((np.ones(len(cells[0]), bool), cells), shape)
    # A user with many items says less about each pair of them.
    pairs = had.T @ (sparse.diags_array(1 / np.sqrt(lengths, dtype=np.float32)) @ had)
    own = pairs.diagonal()
    # Half of an average item is added, so that a rare item's only pair does not look certain.
    return _nearest(pairs.T, own + own.sum() / max(np.count_nonzero(own), 1) / 2)


def _nearest(pairs: sparse.sparray, squared_norm: np.ndarray) -> sparse.csr_array:
    entries = pairs.tocoo()
    is_pair = entries.row != entries.col
    item, other = entries.row[is_pair], entries.col[is_pair]
    cosine = entries.data[is_pair] / np.sqrt(squared_norm[item] * squared_norm[other])
    count = min(max(TABLE_ENTRIES // len(squared_norm), MIN_NEIGHBOURS), MAX_NEIGHBOURS)
    best = best_per_group(item, cosine, count)
    return sparse.csr_array((cosine[best], (item[best], other[best])), pairs.shape, np.float32)
