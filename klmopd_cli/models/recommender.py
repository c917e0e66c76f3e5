"""A backbone and a pointer as one distribution over items, spelled token by token.

    P(item)           = g * P_generate(item) + sum of the shares of the slots that hold it
    P(token | prefix) = mass(prefix + token) / mass(prefix)

Where repeats are rare, the generator leaves the history's own items to the pointer.
Every token keeps a positive probability. Only sampling and search are held to real items.
"""

import torch
from torch import Tensor, nn

from klmopd_cli.data.batches import Batch
from klmopd_cli.engine.devices import mixed_precision
from klmopd_cli.models.backbone import Backbone, Memory, Shape
from klmopd_cli.models.catalogue import Catalogue
from klmopd_cli.models.compact import Compact
from klmopd_cli.models.pointer import Pointer
from klmopd_cli.models.reg4rec import Reg4RecStyle
from klmopd_cli.models.tiger import Tiger
from klmopd_cli.models.walk import Walk

BACKBONES: dict[str, type[Backbone]] = {
    "compact": Compact,
    "tiger": Tiger,
    "reg4rec-style": Reg4RecStyle,
}
DEAD_END_LOGIT = -14.0
FLOOR = {torch.float32: 1e-30, torch.float64: 1e-300}  # where a softmax has underflowed


class Recommender(nn.Module):
    def __init__(self, backbone: str, shape: Shape, rates: int, features: tuple[int, int]) -> None:
        super().__init__()
        self.backbone = BACKBONES[backbone](shape)
        self.pointer = Pointer(*features, shape.width) if shape.copy_history else None
        # Multiples of the learning rate. Weights that read statistics can move far without
        # memorising rows, and beside a pointer the backbone has less to learn.
        self.paces = {"popularity": 8.0} | (
            {"pointer": 2.0, "backbone": 0.4} if self.pointer else {}
        )
        start = [DEAD_END_LOGIT, *[1 / rates] * rates]
        self.popularity = nn.ParameterList(
            torch.tensor(start) for _ in range(shape.levels * self.backbone.uses_popularity)
        )

    def encode(self, catalogue: Catalogue, batch: Batch) -> Memory:
        with mixed_precision(batch.item.device):
            return self.backbone.encode(batch, catalogue.trie.spell(batch.item))

    def target_log_probs(self, catalogue: Catalogue, batch: Batch) -> Tensor:
        """`[query]`. The next-token probabilities of an ID multiply to its item's mass."""
        assert batch.targets
        walk = Walk(catalogue, batch, follow_slots=False)
        reader = Reader(self, walk)
        generated = []
        for token in catalogue.trie.spell(batch.targets.item).T[..., None]:
            generated.append(reader.generator_logits().log_softmax(-1)[:, 0].gather(1, token))
            walk.advance(token)
        log_prob = torch.cat(generated, dim=1).sum(1)
        if reader.shares is None or batch.copies is None:
            return log_prob
        has_slot, slot = batch.targets.slot >= 0, batch.targets.slot.clamp(min=0)
        pointed = torch.where(has_slot, reader.shares.slots.index_select(0, slot), -1e4)
        log_prob = log_prob + (-batch.copies.avoided[slot] * has_slot).log1p()
        return torch.logaddexp(log_prob + reader.shares.generator[batch.query_request], pointed)


class Reader:
    """One model's view of a walk. Ask it once at each level, in order."""

    _generated: Tensor  # [query, beam, token] the generator's part of `_probs`
    _probs: Tensor

    def __init__(self, model: Recommender, walk: Walk, dtype: torch.dtype = torch.float32) -> None:
        self._model, self._walk, self._dtype = model, walk, dtype
        batch = walk.batch
        self._precision = mixed_precision(batch.item.device)
        self.memory = model.encode(walk.catalogue, batch)
        self._state: Tensor | None = None
        self.shares = model.pointer(self.memory.summary, batch.copies) if model.pointer else None

    def generator_logits(self) -> Tensor:
        walk, state = self._walk, self._state
        if state is not None and walk.choice is not None and walk.choice.shape[1] > 1:
            queries, beams = state.shape[:2]
            first = torch.arange(queries, device=state.device)[:, None] * beams
            parent = (first + walk.choice // walk.catalogue.trie.vocabulary).flatten()
            state = state.flatten(0, 1).index_select(0, parent).unflatten(0, (queries, -1))
        with self._precision:
            logits, self._state = self._model.backbone.step(
                self.memory, walk.level, state, walk.token
            )
        if self._model.popularity:
            weights = self._model.popularity[walk.level]
            logits = logits + walk.catalogue.popularity(walk.children, walk.batch.snapshot, weights)
        return logits.to(self._dtype)

    def next_log_probs(self) -> Tensor:
        """`[query, beam, token]`."""
        logits, walk = self.generator_logits(), self._walk
        if self.shares is None or walk.slots is None or walk.batch.copies is None:
            return logits.log_softmax(-1)
        # `generator` is its share of the prefix's mass, and `scale` is 1 / that mass. Working
        # relative to the prefix keeps long IDs from underflowing.
        if walk.choice is None:
            self._slots = self.shares.slots.to(self._dtype).exp()
            generator = self.shares.generator.to(self._dtype).exp()[:, None]
            # It is 1, but for rounding.
            total = generator + walk.slots.gather(self._slots, logits).sum(-1)
            generator, self._scale = generator / total, 1 / total
        else:
            chosen = self._probs.flatten(1).gather(1, walk.choice)
            generator = self._generated.flatten(1).gather(1, walk.choice) / chosen
            parent = walk.choice // logits.shape[2]
            # No slot lies under a prefix that is light enough to reach this ceiling.
            log_scale = self._scale.gather(1, parent).log() - chosen.log()
            self._scale = log_scale.clamp(max=60).exp()
        generated = logits.softmax(-1) * generator[..., None]
        if walk.level == walk.catalogue.trie.levels - 1:
            # What is dropped goes to the reserved token, which ends no ID, so the sum stays 1.
            dropped = generated * walk.slots.gather(walk.batch.copies.avoided.to(logits), logits)
            generated = generated - dropped
            generated[..., -1] += dropped.sum(-1)
        self._generated = generated + FLOOR[self._dtype]
        pointed = walk.slots.gather(self._slots, logits)
        self._probs = torch.addcmul(self._generated, pointed, self._scale[..., None])
        return self._probs.log()
