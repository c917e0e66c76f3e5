"""What a backbone must do, and the cross-attention that all of them share."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from klmopd_cli.batching.batch import Batch
from klmopd_cli.models.kernels import attention, by_head, linear


class ModelDims(NamedTuple):
    levels: int
    vocabulary: int
    objectives: int
    width: int
    encoder_layers: int
    decoder_layers: int
    heads: int
    head_size: int
    feed_forward: int
    dropout: float
    copy_history: bool = False


class EncoderOutput(NamedTuple):
    """Encoded histories. Keys and values are computed once, for all beams and levels."""

    batch: Batch
    summary: Tensor  # [request, width]
    keys: tuple[Tensor, ...]  # per decoder layer: [group, head, key, head_size]
    values: tuple[Tensor, ...]
    bias: Tensor  # [group, head or 1, slot, key] -inf outside the query's history

    def attend(self, layer: int, queries: Tensor, scale: float, rate: float = 0.0) -> Tensor:
        """`[query, prefix, head * head_size]` to the same shape."""
        (groups, slots), (_, prefixes, width) = self.batch.group_queries.shape, queries.shape
        keys, bias = self.keys[layer], self.bias
        if not self.batch.in_order:
            queries = queries.index_select(0, self.batch.group_queries.flatten())
        if slots > 1 and prefixes > 1:
            bias = bias.repeat_interleave(prefixes, dim=2)
        queries = queries.view(groups, slots * prefixes, keys.shape[1], -1).transpose(1, 2)
        mixed = attention(queries, keys, self.values[layer], bias, scale, rate)
        mixed = mixed.reshape(groups * slots, prefixes, width)
        return mixed if self.batch.in_order else mixed.index_select(0, self.batch.query_slot)


def encoder_output(
    batch: Batch, summary: Tensor, hidden: Tensor, weight: Tensor, dims: ModelDims, bias: Tensor
) -> EncoderOutput:
    """`hidden` is `[sequence, key, width]`. `weight` makes each layer's keys and values in turn."""
    if not batch.in_order:  # before the projection, which would make four times as much to copy
        hidden = hidden.index_select(0, batch.group_sequence)
    shape, rows = (*hidden.shape[:2], dims.heads, dims.head_size), hidden.flatten(0, 1)
    parts = weight.split(dims.heads * dims.head_size)
    tables = tuple(by_head(linear(rows, part).view(shape)) for part in parts)
    return EncoderOutput(batch, summary, tables[::2], tables[1::2], bias)


def history_ages(batch: Batch) -> tuple[Tensor, Tensor]:
    """`[group, slot, position]`: rows back from a query's last row, and which are its history."""
    last = batch.last[batch.query_request[batch.group_queries]][..., None]
    positions = batch.segment.shape[1]
    age = last % positions - torch.arange(positions, device=last.device)
    same = batch.segment[batch.group_sequence][:, None] == batch.segment.flatten()[last]
    return age, same & (age >= 0)


def apply_heads(heads: nn.ModuleList, level: int, hidden: Tensor) -> Tensor:
    """`[query, beam, level, width]` to logits. Each level from `level` on has its own head."""
    if hidden.shape[2] == 1:
        return heads[level](hidden)
    own = list(heads)[level : level + hidden.shape[2]]
    weights = torch.stack([head.get_parameter("weight") for head in own])
    logits = torch.einsum("qblw,ltw->qblt", hidden, weights)
    if own[0].bias is None:
        return logits
    return logits + torch.stack([head.get_parameter("bias") for head in own])


class Backbone(Protocol):
    """An `nn.Module` that encodes histories and gives next-token logits."""

    causal: bool  # one pass over a user's rows serves every request that ends among them
    uses_popularity: bool  # the trie's popularity prior is added to its logits

    def __init__(self, dims: ModelDims) -> None: ...

    def encode(self, batch: Batch, tokens: Tensor) -> EncoderOutput:
        """`tokens` is `[sequence, position, level]`."""

    def decode(
        self, history: EncoderOutput, level: int, state: Tensor | None, tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits `[query, beam, level, token]` from `level` on, and the state to carry on from.

        `tokens` is `[query, beam, count]`. At level 0 there is one beam and no state, and the
        logits are those at the start and after each token. Later, `tokens` holds the one just
        chosen. The state starts with `[query, beam]`, so that search can reorder it.
        """
