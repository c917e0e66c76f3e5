"""The catalogue's IDs as a trie of tensors.

Node 0 is the dead end that any prefix outside the catalogue leads to, and node 1 the root.
The vocabulary has one token more than the codebook: it starts the temporary IDs of a history's
unknown items.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from klmopd_cli.data.ragged import rank_in_run, run_heads

ROOT = 1
ABSENT = -(2**30)


class Trie(nn.Module):
    spelling: Tensor  # [item + temporary ID, level]
    first_child: Tensor  # [node] siblings are numbered consecutively
    pattern: Tensor  # [node] its row of `sibling_rank`
    sibling_rank: Tensor  # [pattern, token] the child's rank, or ABSENT
    leaf_item: Tensor  # [node] -1 for an inner node

    def __init__(self, codes: np.ndarray, codebook_size: int, temporary_ids: int) -> None:
        super().__init__()
        self.items, self.levels = codes.shape
        self.vocabulary = codebook_size + 1
        self._order = np.lexsort(codes.T[::-1])
        self._level_starts: list[np.ndarray] = []  # per level, each node's first item in `_order`

        parent, token = [], []  # of every node from 2 on
        node, heads, count = np.full(self.items, ROOT), np.zeros(self.items, dtype=bool), 2
        for column in codes[self._order].T:
            heads = heads | run_heads(column)
            self._level_starts.append(np.flatnonzero(heads))
            parent.append(node[heads])
            token.append(column[heads])
            node, count = count - 1 + np.cumsum(heads), count + int(heads.sum())
        leaf_item = np.full(count, -1)
        leaf_item[node] = self._order

        places = np.arange(temporary_ids)[:, None]
        digits = [places // min(codebook_size**power, 2**40) for power in range(self.levels - 1)]
        reserved = np.full_like(places, codebook_size)
        temporary = np.hstack([reserved, *(digit % codebook_size for digit in digits)])

        tables = self._child_tables(np.concatenate(parent), np.concatenate(token), count)
        tables |= {"spelling": np.vstack([codes, temporary]), "leaf_item": leaf_item}
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table.astype(np.int32)), persistent=False)

    def _child_tables(
        self, parent: np.ndarray, token: np.ndarray, count: int
    ) -> dict[str, np.ndarray]:
        # Most deep nodes have one child or none. They share the first rows of `sibling_rank`.
        size, eldest = self.vocabulary, run_heads(parent)
        branching = np.flatnonzero(np.bincount(parent, minlength=count) > 1)
        first_child, pattern = np.zeros(count, dtype=np.int32), np.full(count, size)
        first_child[parent[eldest]] = 2 + np.flatnonzero(eldest)
        pattern[parent[eldest]] = token[eldest]
        pattern[branching] = size + 1 + np.arange(len(branching))
        sibling_rank = np.full((size + 1 + len(branching), size), ABSENT, dtype=np.int32)
        sibling_rank[pattern[parent], token] = rank_in_run(parent)
        return {"first_child": first_child, "pattern": pattern, "sibling_rank": sibling_rank}

    def children_of(self, node: Tensor) -> Tensor:
        """`[...]` to `[..., token]`: the node that each token leads to."""
        rank = nn.functional.embedding(self.pattern[node], self.sibling_rank)
        return rank.add_(self.first_child[node][..., None]).clamp_(min=0)

    def spell(self, item: Tensor) -> Tensor:
        return nn.functional.embedding(item, self.spelling).long()

    @cached_property
    def items_below(self) -> np.ndarray:
        """`[node]`."""
        return self.totals(np.ones(self.items, dtype=np.int32))

    def totals(self, amounts: np.ndarray, total: np.ufunc = np.add) -> np.ndarray:
        """`[item, ...]` to `[node, ...]`: a sum, or other total, of the items below each node."""
        ordered = amounts[self._order]
        sums = [total.reduceat(ordered, starts, axis=0) for starts in self._level_starts]
        return np.concatenate(
            [np.zeros_like(ordered[:1]), total.reduce(sums[0], keepdims=True), *sums]
        )
