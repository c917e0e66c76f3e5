"""Prefixes growing through the trie, and which items lie under each. No model is involved.

A *cell* is a flat index of `[query, beam, token]`: one prefix and a token that could follow it.
"""

import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch
from klmopd_cli.semantic_ids.trie import ROOT, Trie


class ItemTracker:
    """Follows given items, each of one query, as the prefixes grow.

    An item whose prefix was dropped stays, with no weight, so every shape is known in advance.
    """

    def __init__(self, trie: Trie, query: Tensor, item: Tensor) -> None:
        self._query, self._vocabulary = query, trie.vocabulary
        self._tokens = trie.spell(item).T.contiguous()  # [level, item]
        self._cell = self._tokens[0].add(query, alpha=trie.vocabulary)
        self.prefix = query  # [item] a flat index of `[query, beam]`
        self.in_beam = torch.ones_like(query, dtype=torch.bool)

    def sum_by_cell(self, amounts: Tensor, like: Tensor) -> Tensor:
        """`[item]` to `[query, beam, token]`, the shape of `like`."""
        sums = amounts.new_zeros(like.numel()).scatter_add_(0, self._cell, amounts * self.in_beam)
        return sums.view_as(like)

    def advance(self, kept: Tensor, beam_of_cell: Tensor | None, level: int) -> None:
        """`kept` is `[query, beam]` cells. With one beam, `beam_of_cell` is not needed."""
        if beam_of_cell is None:
            self.prefix = self._query
        else:
            beam = beam_of_cell.index_select(0, self._cell)
            self.prefix = beam.add(self._query, alpha=kept.shape[1])
        self.in_beam = self.in_beam & (kept.flatten().index_select(0, self.prefix) == self._cell)
        if level < len(self._tokens):
            self._cell = self._tokens[level].add(self.prefix, alpha=self._vocabulary)


class BeamState:
    """For a batch in which each request has one query."""

    def __init__(self, trie: Trie, batch: Batch) -> None:
        self._trie, self._batch, self.level = trie, batch, 0
        self._query = torch.arange(len(batch.query_request), device=batch.item.device)[:, None]
        self._node = torch.full_like(self._query, ROOT)  # [query, beam]
        self.children = trie.children_of(self._node)  # [query, beam, token] trie nodes
        self._trackers: list[ItemTracker] = []
        pointer = batch.candidates
        self.candidates = self.track(pointer.request, pointer.item) if pointer else None

    def track(self, query: Tensor, item: Tensor) -> ItemTracker:
        self._trackers.append(ItemTracker(self._trie, query, item))
        return self._trackers[-1]

    def advance(self, choice: Tensor) -> Tensor:
        """Keep `choice`, `[query, beam]` cells counted within each query. Returns them as cells."""
        cells, width = self.children[0].numel(), choice.shape[1]
        kept, beam_of_cell = choice.add(self._query, alpha=cells), None
        if self._trackers and width > 1:
            beams = torch.arange(width, device=choice.device).expand_as(choice)
            beam_of_cell = choice.new_zeros(len(choice), cells).scatter_(1, choice, beams).flatten()
        self.level += 1
        for tracker in self._trackers:
            tracker.advance(kept, beam_of_cell, self.level)
        self._node = self.children.flatten(1).gather(1, choice)
        if self.level < self._trie.levels:
            self.children = self._trie.children_of(self._node)
        return kept

    def items(self) -> Tensor:
        """`[query, beam]` after the last level, as `Histories.item` numbers them; -1 for none."""
        items = self._trie.leaf_item[self._node].long()
        tracker, candidates = self.candidates, self._batch.candidates
        if tracker is None or candidates is None:
            return items
        # An unknown item is not in the trie, so its beam holds -1, and its candidate has its name.
        is_named = tracker.in_beam & (candidates.odds_scale > 0)
        is_named &= candidates.item >= self._trie.items
        change = (candidates.source + 1) * is_named
        return items.flatten().scatter_add(0, tracker.prefix, change).view_as(items)
