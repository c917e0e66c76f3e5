"""One whole ID for each query, and what lies under its prefixes. No model is involved."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from klmopd_cli.batching.batch import Batch, PointerCandidates
from klmopd_cli.models.prior import TriePrior
from klmopd_cli.semantic_ids.trie import ROOT, Trie


class ItemsUnderPrefixes:
    """Sums amounts that belong to items, by the prefixes of each query's ID and the next token."""

    def __init__(self, trie: Trie, tokens: Tensor, query: Tensor, item: Tensor) -> None:
        """`tokens` is `[query, level]`. Each entry of `item` belongs to the same one of `query`."""
        own = trie.spell(item)  # [item, level]
        mismatches = (own != tokens.index_select(0, query))[:, :-1].cumsum(1)
        self._is_under = functional.pad(mismatches, (1, 0)) == 0
        level = torch.arange(trie.levels, device=tokens.device)
        self._cell = ((query[:, None] * trie.levels + level) * trie.vocabulary + own).flatten()
        self._shape = (*tokens.shape, trie.vocabulary)

    def sum(self, amounts: Tensor) -> Tensor:
        """`[item]` to `[query, level, token]`."""
        counted = (amounts[:, None] * self._is_under).flatten()
        sums = amounts.new_zeros(self._shape).flatten().scatter_add(0, self._cell, counted)
        return sums.view(self._shape)


@dataclass
class GivenIds:
    """Several models can read the same IDs, and share what is worked out here."""

    prior: TriePrior
    batch: Batch
    tokens: Tensor  # [query, level]
    children: Tensor  # [query, level, token] the trie node that each token would lead to

    @classmethod
    def of(cls, prior: TriePrior, batch: Batch, tokens: Tensor) -> Self:
        children = [prior.trie.children_of(torch.full_like(tokens[:, 0], ROOT))]
        for token in tokens.T[:-1]:
            children.append(prior.trie.children_of(children[-1].gather(1, token[:, None])[:, 0]))
        return cls(prior, batch, tokens, torch.stack(children, dim=1))

    def read_in(self, prior: TriePrior, batch: Batch) -> "GivenIds":
        """For a model that may read the same queries from a batch of its own."""
        return self if batch is self.batch else GivenIds(prior, batch, self.tokens, self.children)

    def pick(self, values: Tensor) -> Tensor:
        """From `[query, level, token]`, the values of the IDs' own tokens."""
        return values.gather(2, self.tokens[..., None])[..., 0]

    @cached_property
    def under_prefixes(self) -> ItemsUnderPrefixes:
        """For the pointer's candidates, where each request has one query."""
        candidates = self._candidates
        return ItemsUnderPrefixes(self.prior.trie, self.tokens, candidates.request, candidates.item)

    @cached_property
    def seen_penalty(self) -> Tensor:
        """`[query, level, token]`. It is zero but for the last level, where a token is an item."""
        penalty = self.under_prefixes.sum(self._candidates.seen_penalty)
        penalty[:, :-1].zero_()
        return penalty

    @property
    def _candidates(self) -> PointerCandidates:
        if self.batch.candidates is None:
            raise ValueError("the batch has no pointer candidates")
        return self.batch.candidates
