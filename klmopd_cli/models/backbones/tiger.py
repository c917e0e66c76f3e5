"""TIGER (arXiv 2305.05065): a T5 encoder-decoder over the flattened tokens of the history."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from klmopd_cli.batching.batch import Batch
from klmopd_cli.models.backbones.interface import (
    EncoderOutput,
    ModelDims,
    apply_heads,
    encoder_output,
    history_ages,
)
from klmopd_cli.models.kernels import attention, dropout, linear

EPSILON = 1e-6
BUCKETS = 32
FAR = 128  # distances from here on share the last bucket
CACHED_SCORES = 2**19  # attention scores worked on at once, so that they stay in a CPU's cache


def distance_bucket(distance: Tensor, buckets: int) -> Tensor:
    """Half of the buckets hold one distance each. The others widen logarithmically."""
    exact = buckets // 2
    growth = (distance.clamp(min=exact) / exact).log() / math.log(FAR / exact)
    return torch.minimum(distance, exact + (growth * exact).long()).clamp(max=buckets - 1)


def _barrier(visible: Tensor, span: int) -> Tensor:
    """`[sequence, query, row]` to a bias `[sequence, 1, query, key]`, with `span` keys to a row."""
    return torch.where(visible, 0.0, -torch.inf).repeat_interleave(span, dim=2)[:, None]


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=inputs**-0.5)
    return layer


class _Branch(nn.Module):
    """A residual branch. What happens between `read` and `write` is the caller's."""

    def __init__(self, dims: ModelDims, inner: int, projections: int = 1) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(dims.width, EPSILON)
        self.project = _linear(dims.width, inner * projections)
        self.merge = _linear(inner, dims.width)

    def read(self, hidden: Tensor) -> Tensor:
        normal = self.norm(hidden).flatten(0, -2)
        return linear(normal, self.project.weight).unflatten(0, hidden.shape[:-1])

    def write(self, hidden: Tensor, result: Tensor, rate: float) -> Tensor:
        merged = linear(result.flatten(0, -2), self.merge.weight)
        return hidden + dropout(merged, rate).view_as(hidden)


def _attention(dims: ModelDims, projections: int) -> _Branch:
    inner = dims.heads * dims.head_size
    branch = _Branch(dims, inner, projections)
    branch.project.weight.data[:inner] *= dims.head_size**-0.5  # in place of scaling the scores
    return branch


class _Layer(nn.Module):
    def __init__(self, dims: ModelDims) -> None:
        super().__init__()
        self.split = (3, dims.heads, dims.head_size)
        self.own = _attention(dims, 3)
        self.mlp = _Branch(dims, dims.feed_forward)

    def feed_forward(self, hidden: Tensor, rate: float) -> Tensor:
        return self.mlp.write(hidden, dropout(self.mlp.read(hidden).relu(), rate), rate)


class _EncoderLayer(_Layer):
    def forward(self, hidden: Tensor, bias: Tensor, rate: float) -> Tensor:
        inputs = self.own.read(hidden).unflatten(2, self.split)
        queries, keys, values = inputs.permute(
            2, 0, 3, 1, 4
        )  # each [sequence, head, position, size]
        mixed = attention(queries, keys, values, bias, scale=1, rate=rate)
        return self.feed_forward(self.own.write(hidden, mixed, rate), rate)


class _DecoderLayer(_Layer):
    def __init__(self, dims: ModelDims, index: int) -> None:
        super().__init__(dims)
        self.index = index
        self.cross = _attention(dims, 1)

    def forward(
        self,
        hidden: Tensor,
        cache: Tensor | None,
        bias: Tensor,
        history: EncoderOutput,
        rate: float,
    ) -> tuple[Tensor, Tensor]:
        """`hidden` is `[query, beam, level, width]`, and `bias` `[level, key, head]`."""
        queries, new = self.own.read(hidden).unflatten(3, self.split).split([1, 2], dim=3)
        cache = new if cache is None else torch.cat([cache[:, :, self.index], new], dim=2)
        # A prefix is too short for matrix products to pay.
        keys, values = cache[:, :, None].unbind(4)  # each [query, beam, 1, key, head, size]
        weights = ((queries * keys).sum(-1) + bias).softmax(3)
        mixed = (dropout(weights, rate)[..., None] * values).sum(3)
        hidden = self.own.write(hidden, mixed.flatten(3), rate)
        attended = history.attend(self.index, self.cross.read(hidden).flatten(1, 2), 1, rate)
        hidden = self.cross.write(hidden, attended.unflatten(1, hidden.shape[1:3]), rate)
        return self.feed_forward(hidden, rate), cache


class Tiger(nn.Module):
    causal = False
    uses_popularity = False
    first_code: Tensor

    def __init__(self, dims: ModelDims) -> None:
        super().__init__()
        self.dims = dims
        first_code = torch.arange(dims.levels) * dims.vocabulary
        self.register_buffer("first_code", first_code, persistent=False)
        self.codes = nn.Embedding(dims.levels * dims.vocabulary, dims.width)
        self.start = nn.Parameter(torch.randn(dims.width))
        self.encoder_bias = nn.Parameter(torch.randn(BUCKETS, dims.heads) * dims.width**-0.5)
        self.encoder = nn.ModuleList(_EncoderLayer(dims) for _ in range(dims.encoder_layers))
        self.encoder_norm = nn.RMSNorm(dims.width, EPSILON)
        inner = dims.heads * dims.head_size
        self.keys_and_values = _linear(dims.width, dims.decoder_layers * 2 * inner)
        # An ID has at most 16 tokens, so each distance in the decoder has a bucket of its own.
        self.decoder_bias = nn.Parameter(torch.randn(dims.levels, dims.heads) * dims.width**-0.5)
        self.decoder = nn.ModuleList(_DecoderLayer(dims, i) for i in range(dims.decoder_layers))
        self.decoder_norm = nn.RMSNorm(dims.width, EPSILON)
        self.heads = nn.ModuleList(
            nn.Linear(dims.width, dims.vocabulary, bias=False) for _ in range(dims.levels)
        )

    def embed_rows(self, tokens: Tensor) -> Tensor:
        """`[sequence, row, level]` to `[sequence, row, the row's encoder positions, width]`."""
        return self.codes(tokens + self.first_code)

    def _position_bias(self, length: int) -> Tensor:
        """`[head, query, key]`. It is relative, so it suits a history anywhere in a sequence."""
        offset = torch.arange(1 - length, length, device=self.start.device)  # key - query
        bucket = distance_bucket(offset.abs(), BUCKETS // 2) + torch.where(
            offset > 0, BUCKETS // 2, 0
        )
        by_offset = functional.embedding(bucket, self.encoder_bias).T.contiguous()
        return by_offset.unfold(1, length, 1).flip(1).contiguous()

    def encode(self, batch: Batch, tokens: Tensor) -> EncoderOutput:
        rate, embedded = self.dims.dropout if self.training else 0.0, self.embed_rows(tokens)
        sequences, positions, span, width = embedded.shape
        by_position = self._position_bias(positions * span).unflatten(1, (positions, span))

        def encoded(hidden: Tensor, segment: Tensor) -> Tensor:
            apart = _barrier(segment[:, :, None] == segment[:, None], span)
            bias = (by_position + apart[:, :, :, None]).flatten(
                2, 3
            )  # [sequence, head, query, key]
            hidden = dropout(hidden.flatten(1, 2), rate)
            for layer in self.encoder:
                hidden = layer(hidden, bias, rate)
            return dropout(self.encoder_norm(hidden), rate)

        at_once = max(CACHED_SCORES // by_position.numel(), 1) if tokens.is_cpu else sequences
        hidden = torch.cat([*map(encoded, embedded.split(at_once), batch.segment.split(at_once))])
        summary = hidden.view(-1, span, width).index_select(0, batch.last).mean(1)
        weight, to_history = self.keys_and_values.weight, _barrier(history_ages(batch)[1], span)
        return encoder_output(batch, summary, hidden, weight, self.dims, to_history)

    def decode(
        self, history: EncoderOutput, level: int, state: Tensor | None, tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        # The state is the cache: [query, beam, layer, level, key or value, head, head_size].
        rate = self.dims.dropout if self.training else 0.0
        hidden = self.codes(tokens + self.first_code[max(level - 1, 0) :][: tokens.shape[2]])
        if state is None:
            hidden = torch.cat([self.start.expand(len(tokens), 1, 1, -1), hidden], dim=2)
        levels = torch.arange(level + hidden.shape[2], device=tokens.device)
        distance = levels[level:, None] - levels
        bias = functional.embedding(distance.abs(), self.decoder_bias)
        bias = bias.masked_fill(distance[..., None] < 0, -torch.inf)
        hidden, caches = dropout(hidden, rate), []
        for layer in self.decoder:
            hidden, cache = layer(hidden, state, bias, history, rate)
            caches.append(cache)
        logits = apply_heads(self.heads, level, dropout(self.decoder_norm(hidden), rate))
        return logits, torch.stack(caches, dim=2)
