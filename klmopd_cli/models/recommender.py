"""A backbone and a pointer as one distribution over items, decoded token by token.

    P(item)           = g * P_generate(item) + the pointer's share for the item
    P(token | prefix) = mass(prefix + token) / mass(prefix)

Where repeats are rare, the generator leaves the history's own items to the pointer.
Every token keeps a positive probability. Only sampling and search are held to real items.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from klmopd_cli.batching.batch import Batch
from klmopd_cli.models.backbones import BACKBONES
from klmopd_cli.models.backbones.interface import EncoderOutput, ModelDims
from klmopd_cli.models.given_ids import GivenIds
from klmopd_cli.models.pointer import Mixture, Pointer
from klmopd_cli.models.prior import TriePrior

DEAD_END_LOGIT = -14.0  # at the start, for a token that leads to no item
FLOOR = {torch.float32: 1e-30, torch.float64: 1e-300}  # where a softmax has underflowed
MAX_LOG_SCALE = 60.0  # no candidate lies under a prefix that is lighter than exp(-60)
# Multiples of the learning rate. Weights that read statistics can move far without memorising
# rows, and beside a pointer the backbone has less to learn.
LR_MULTIPLIERS = {"popularity": 8.0}
LR_MULTIPLIERS_WITH_POINTER = LR_MULTIPLIERS | {"pointer": 2.0, "backbone": 0.4}


class Encoded(NamedTuple):
    """All that a model makes of a batch before it decodes."""

    history: EncoderOutput
    mixture: Mixture | None  # None without copying


class Recommender(nn.Module):
    mixed_precision = False  # bfloat16 for the backbone, on a GPU

    def __init__(
        self, backbone: str, dims: ModelDims, rates: int, pointer: tuple[int, int, int]
    ) -> None:
        """`pointer` has its numbers of candidate features, request features and hidden units."""
        super().__init__()
        self.backbone = BACKBONES[backbone](dims)
        self.pointer = Pointer(*pointer, dims.width) if dims.copy_history else None
        self.lr_multipliers = LR_MULTIPLIERS_WITH_POINTER if self.pointer else LR_MULTIPLIERS
        start = [DEAD_END_LOGIT, *[1 / rates] * rates]
        levels = range(dims.levels) if self.backbone.uses_popularity else ()
        self.popularity = nn.ParameterList(torch.tensor(start) for _ in levels)

    def encode(self, prior: TriePrior, batch: Batch) -> Encoded:
        with torch.autocast("cuda", torch.bfloat16, enabled=self.mixed_precision):
            history = self.backbone.encode(batch, prior.trie.spell(batch.item))
        if self.pointer is None or batch.candidates is None:
            return Encoded(history, None)
        mixture = self.pointer(history.summary, batch.request_features, batch.candidates)
        return Encoded(history, mixture)

    def generate(
        self,
        prior: TriePrior,
        history: EncoderOutput,
        level: int,
        state: Tensor | None,
        tokens: Tensor,
        children: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The generator's logits `[query, prefix, token]`, and its state: see `Backbone.decode`.

        `children` has that shape too, and holds the trie node that each token leads to.
        """
        with torch.autocast("cuda", torch.bfloat16, enabled=self.mixed_precision):
            by_level, state = self.backbone.decode(history, level, state, tokens)
        logits = by_level.flatten(1, 2).float()
        if self.popularity:
            levels = range(level, level + by_level.shape[2])
            weights = torch.stack([self.popularity[index] for index in levels])
            logits = logits + prior.logits(children, history.batch.snapshot, weights)
        return logits, state

    def target_log_probs(self, prior: TriePrior, batch: Batch) -> Tensor:
        """`[query]`: log P(item), for a batch that has one target for each query."""
        targets, candidates = batch.targets, batch.candidates
        if targets is None:
            raise ValueError("the batch has no targets")
        history, mixture = self.encode(prior, batch)
        ids = GivenIds.of(prior, batch, prior.trie.spell(targets.item))
        generated = ids.pick(self._generate_along(history, ids).log_softmax(-1)).sum(1)
        if mixture is None or candidates is None:
            return generated
        is_candidate, candidate = targets.candidate >= 0, targets.candidate.clamp(min=0)
        kept = (-candidates.seen_penalty[candidate] * is_candidate).log1p()
        generated = generated + kept + mixture.log_generator.index_select(0, batch.query_request)
        pointed = mixture.candidates.index_select(0, candidate).log()
        return torch.logaddexp(generated, torch.where(is_candidate, pointed, -torch.inf))

    def next_token_log_probs(
        self, encoded: Encoded, ids: GivenIds, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """`[query, level, token]`, after every prefix of the IDs, in one pass."""
        generated = self._generate_along(encoded.history, ids).to(dtype).log_softmax(-1)
        if encoded.mixture is None:
            return generated
        log_generator, shares = (part.to(dtype) for part in encoded.mixture)
        steps = torch.cat([log_generator[:, None], ids.pick(generated)[:, :-1]], dim=1)
        pointed = ids.under_prefixes.sum(shares)
        return mix(generated, steps.cumsum(1), pointed, ids.seen_penalty)[1]

    def _generate_along(self, history: EncoderOutput, ids: GivenIds) -> Tensor:
        prefix = ids.tokens[:, None, :-1]
        return self.generate(ids.prior, history, 0, None, prefix, ids.children)[0]


def mix(
    generated: Tensor, log_generator: Tensor, pointed: Tensor, seen_penalty: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each prefix's log mass `[query, prefix]`, and the next token's log-probabilities.

    `log_generator` is the generator's log mass under each prefix. The others are `[query, prefix,
    token]`: the generator's log-probabilities, the pointer's mass, and the share of generated mass
    that is dropped. Working relative to the prefix keeps long IDs from underflowing.
    """
    floor, pointed_total = FLOOR[generated.dtype], pointed.sum(-1)
    log_pointed = torch.where(pointed_total > 0, pointed_total.clamp(min=floor).log(), -torch.inf)
    log_mass = torch.logaddexp(log_generator, log_pointed)
    probs = (generated + (log_generator - log_mass)[..., None]).exp()
    if seen_penalty is not None:
        # What is dropped goes to the reserved last token, which ends no ID, so the sum stays 1.
        dropped = probs * seen_penalty
        moved = functional.pad(dropped.sum(-1, keepdim=True), (probs.shape[-1] - 1, 0))
        probs = probs - dropped + moved
    scale = (-log_mass).clamp(max=MAX_LOG_SCALE).exp()
    return log_mass, torch.addcmul(probs + floor, pointed, scale[..., None]).log()
