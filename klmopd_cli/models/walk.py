"""Prefixes growing through the trie, and which slots lie under each. No model is involved."""

import torch
from torch import Tensor

from klmopd_cli.data.batches import Batch
from klmopd_cli.models.catalogue import Catalogue
from klmopd_cli.semantic_ids.trie import ROOT


class Trail:
    """Follows given items, each of one query, as the prefixes grow.

    A *cell* is a flat index of `[query, beam, token]`. An item whose prefix was dropped goes to
    spare cells after the real ones, so every shape is known in advance.
    """

    def __init__(self, query: Tensor, tokens: Tensor, vocabulary: int) -> None:
        self._tokens = tokens.T.contiguous()  # [level, item]
        self._vocabulary = vocabulary
        self.cell = query * vocabulary + self._tokens[0]

    def gather(self, amounts: Tensor, like: Tensor) -> Tensor:
        """The sum of the items' amounts in each cell."""
        sums = amounts.new_zeros(like.numel() + self._vocabulary).scatter_add(0, self.cell, amounts)
        return sums[: like.numel()].view_as(like)

    def advance(self, heir: Tensor, level: int) -> None:
        """`heir` maps each cell to the flat `[query, beam]` that continues it."""
        self.prefix = heir.index_select(0, self.cell)
        if level < len(self._tokens):
            self.cell = self.prefix * self._vocabulary + self._tokens[level]


class Walk:
    """One request per query, if slots are to be followed."""

    def __init__(self, catalogue: Catalogue, batch: Batch, follow_slots: bool = True) -> None:
        self.catalogue, self.batch = catalogue, batch
        self.level = 0
        self.node = torch.full_like(batch.query_request[:, None], ROOT)  # [query, beam]
        self.token: Tensor | None = None  # [query, beam] the last one chosen
        self.choice: Tensor | None = None  # [query, beam] among the earlier `[beam * token]`
        self.children = catalogue.trie.children_of(self.node)  # [query, beam, token]
        self._trails: list[Trail] = []
        copies = batch.copies if follow_slots else None
        self.slots = self.follow(copies.request, copies.item) if copies else None

    def follow(self, query: Tensor, item: Tensor) -> Trail:
        trie = self.catalogue.trie
        self._trails.append(Trail(query, trie.spell(item), trie.vocabulary))
        return self._trails[-1]

    def real(self) -> Tensor:
        """`[query, beam, token]`: does the token lead to a catalogue item, or to a slot's item?"""
        real = self.children > 0
        if self.slots:
            real |= self.slots.gather(torch.ones_like(self.slots.cell, dtype=torch.int32), real) > 0
        return real

    def advance(self, choice: Tensor) -> None:
        """Keep the cells `choice`, `[query, beam]`, each counted within its own query."""
        trie, (queries, beams, vocabulary) = self.catalogue.trie, self.children.shape
        self.level += 1
        if self._trails:
            query = torch.arange(queries, device=choice.device)[:, None]
            heir = choice.new_full(((queries * beams + 1) * vocabulary,), choice.numel())
            places = torch.arange(choice.numel(), device=choice.device)
            heir.scatter_(0, (choice + query * beams * vocabulary).flatten(), places)
            for trail in self._trails:
                trail.advance(heir, self.level)
        self.choice, self.token = choice, choice % vocabulary
        self.node = self.children.flatten(1).gather(1, choice)
        if self.level < trie.levels:
            self.children = trie.children_of(self.node)

    def items(self) -> Tensor:
        """`[query, beam]` after the last level, as `Histories.item` numbers them; -1 for none."""
        items = self.catalogue.trie.leaf_item[self.node].long()
        if self.slots is None or self.batch.copies is None:
            return items
        spare = torch.cat([items.flatten(), items.new_zeros(1)])
        return spare.scatter(0, self.slots.prefix, self.batch.copies.source)[:-1].view_as(items)
