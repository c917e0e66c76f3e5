"""Decodes IDs a token at a time, for sampling and for search. It keeps no gradients."""

from typing import NamedTuple

import torch
from torch import Tensor

from klmopd_cli.models.beam_state import BeamState
from klmopd_cli.models.prior import TriePrior
from klmopd_cli.models.recommender import Encoded, Recommender, mix


class NextTokens(NamedTuple):
    log_mass: Tensor  # [query, beam] of the prefix
    log_probs: Tensor  # [query, beam, token] given the prefix
    is_pointed_at: Tensor | None  # [query, beam, token] does a pointer candidate lie under it


class DecodeSession:
    """Call `next_tokens`, then `advance`, once for each level."""

    def __init__(self, model: Recommender, prior: TriePrior, encoded: Encoded) -> None:
        self._model, self._prior, self._encoded = model, prior, encoded
        batch = encoded.history.batch
        self.beams = BeamState(prior.trie, batch)
        queries = len(batch.query_request)
        self._state: Tensor | None = None
        self._tokens = batch.item.new_empty(queries, 1, 0)  # the last ones chosen
        # [query, beam] the generator's log mass under each prefix
        if encoded.mixture is None:
            self._log_generator = torch.zeros(queries, 1, device=batch.item.device)
        else:
            self._log_generator = encoded.mixture.log_generator[:, None]

    def next_tokens(self) -> NextTokens:
        (history, mixture), beams = self._encoded, self.beams
        logits, self._state = self._model.generate(
            self._prior, history, beams.level, self._state, self._tokens, beams.children
        )
        self._generated = logits.log_softmax(-1)
        tracker, candidates = beams.candidates, history.batch.candidates
        if mixture is None or tracker is None or candidates is None:
            return NextTokens(self._log_generator, self._generated, None)
        pointed, penalty = tracker.sum_by_cell(mixture.candidates, logits), None
        if beams.level == self._prior.trie.levels - 1:
            penalty = tracker.sum_by_cell(candidates.seen_penalty, logits)
        return NextTokens(*mix(self._generated, self._log_generator, pointed, penalty), pointed > 0)

    def leads_to_item(self, tokens: NextTokens, in_catalogue: Tensor | None = None) -> Tensor:
        """`[query, beam, token]`: is there a catalogue item or a pointer candidate under it?"""
        if in_catalogue is None:
            in_catalogue = self.beams.children > 0
        return in_catalogue if tokens.is_pointed_at is None else in_catalogue | tokens.is_pointed_at

    def advance(self, choice: Tensor) -> None:
        """Keep `choice`, `[query, beam]`, which indexes each query's `[beam * token]`."""
        vocabulary = self._prior.trie.vocabulary
        cells = self.beams.advance(choice)
        if self._state is None or self.beams.level == self._prior.trie.levels:
            return
        self._tokens = (choice % vocabulary)[..., None]
        if choice.shape[1] > 1:
            parent = cells.flatten() // vocabulary
            state = self._state.flatten(0, 1).index_select(0, parent)
            self._state = state.unflatten(0, choice.shape)
            self._log_generator = self._log_generator.flatten()[parent].view_as(choice)
        self._log_generator = self._log_generator + self._generated.flatten(1).gather(1, choice)
