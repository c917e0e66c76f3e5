"""The fast backbone: a causal encoder with one position per row, and a light decoder."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from klmopd_cli.batching.batch import Batch
from klmopd_cli.features.histories import GAP_BUCKETS
from klmopd_cli.features.item_index import MAX_EVENTS
from klmopd_cli.models.backbones.interface import (
    EncoderOutput,
    ModelDims,
    apply_heads,
    encoder_output,
    history_ages,
)
from klmopd_cli.models.kernels import attention, dropout, layer_norm, linear, linear_relu

# The decoder's input mixes these two. The prefix leads, so that it can be matched in the history.
SUMMARY_SCALE, PREFIX_SCALE = 0.5, 2.0
# At the start, with copying: small enough that the popularity prior decides the logits.
QUIET_CODE_STD, QUIET_HEAD_STD = 0.2, 0.01
# At the start, without: large enough that a matching row stands out, and that its token is copied.
MATCH_GAIN, COPY_GAIN, HEAD_GAIN = 1.5, 2, 1.2


class Layer(nn.Module):
    """Attention and an MLP side by side on one normalised input, which halves the small steps."""

    def __init__(self, dims: ModelDims, projections: int) -> None:
        """`projections` is 3 for self-attention and 1 for cross-attention."""
        super().__init__()
        inner = dims.heads * dims.head_size
        self.project = nn.Linear(dims.width, inner * projections, bias=False)
        self.merge = nn.Linear(inner, dims.width, bias=False)
        self.expand = nn.Linear(dims.width, dims.feed_forward, bias=False)
        self.contract = nn.Linear(dims.feed_forward, dims.width, bias=False)
        self.dropout = dims.dropout

    def forward(self, hidden: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
        """`[batch, position, width]` to the same shape."""
        rate, rows = self.dropout if self.training else 0.0, hidden.flatten(0, 1)
        normal = layer_norm(rows)
        attended = attend(linear(normal, self.project.weight).unflatten(0, hidden.shape[:2]))
        expanded = linear_relu(normal, self.expand.weight)
        rows = linear(dropout(attended.flatten(0, 1), rate), self.merge.weight, rows)
        return linear(dropout(expanded, rate), self.contract.weight, rows).view_as(hidden)


class Compact(nn.Module):
    causal = True
    uses_popularity = True
    slopes: Tensor
    first_code: Tensor

    def __init__(self, dims: ModelDims) -> None:
        super().__init__()
        self.dims = dims
        # One table holds every level's tokens, then the events, then the time gaps.
        sizes = torch.tensor([*[dims.vocabulary] * dims.levels, MAX_EVENTS + 1, GAP_BUCKETS])
        self.register_buffer("first_code", sizes.cumsum(0) - sizes, persistent=False)
        self.codes = nn.Parameter(torch.randn(int(sizes.sum()), dims.width))
        self.row_weights = nn.Linear(dims.objectives, dims.width, bias=False)
        self.encoder = nn.ModuleList(Layer(dims, 3) for _ in range(dims.encoder_layers))
        inner = dims.heads * dims.head_size
        self.keys_and_values = nn.Linear(dims.width, dims.decoder_layers * 2 * inner, bias=False)
        self.decoder = nn.ModuleList(Layer(dims, 1) for _ in range(dims.decoder_layers))
        self.heads = nn.ModuleList(
            nn.Linear(dims.width, dims.vocabulary) for _ in range(dims.levels)
        )
        if dims.copy_history:  # the pointer looks up the history, so start from popularity
            nn.init.normal_(self.codes, std=QUIET_CODE_STD)
            for parameter in self.heads.parameters():
                nn.init.normal_(parameter, std=QUIET_HEAD_STD)
        else:
            self._start_as_a_lookup()
        # Each head discounts older rows at its own rate. With no absolute positions, a history
        # reads the same wherever it lies in a sequence.
        slopes = 2.0 ** (-8 * torch.arange(1, dims.heads + 1) / dims.heads)
        self.register_buffer("slopes", slopes[:, None, None], persistent=False)

    @torch.no_grad()
    def _start_as_a_lookup(self) -> None:
        """Start by attending to rows that match the prefix, and proposing their next token.

        From random weights, a short training never finds this way of using a history.
        """
        dims = self.dims
        pairs = self.keys_and_values.weight.view(dims.decoder_layers, 2, -1, dims.width)
        for layer, (keys, values) in zip(self.decoder, pairs, strict=True):
            layer.get_parameter("project.weight").copy_(nn.init.orthogonal_(keys, MATCH_GAIN))
            layer.get_parameter("merge.weight").copy_(nn.init.orthogonal_(values).T * COPY_GAIN)
        for head, codes in zip(self.heads, self.codes.split(dims.vocabulary), strict=False):
            head.load_state_dict(
                {"weight": codes * HEAD_GAIN / dims.width**0.5, "bias": torch.zeros(len(codes))}
            )

    def _recency_bias(self, age: Tensor, visible: Tensor) -> Tensor:
        return torch.where(visible, -age.float(), -torch.inf)[:, None] * self.slopes

    def encode(self, batch: Batch, tokens: Tensor) -> EncoderOutput:
        (sequences, positions), dims = batch.segment.shape, self.dims
        codes = torch.cat([tokens, batch.event[..., None], batch.gap[..., None]], dim=-1)
        summed = functional.embedding_bag(
            (codes + self.first_code).flatten(0, 1), self.codes, mode="sum"
        )
        hidden = summed.view(sequences, positions, -1) + self.row_weights(batch.weight)

        position = torch.arange(positions, device=tokens.device)
        age = position[:, None] - position
        visible = (age >= 0)[None]
        if not batch.in_order:  # else a history's padding comes last, and causality hides it
            visible = visible & (batch.segment[:, :, None] == batch.segment[:, None])
        bias = self._recency_bias(age, visible)
        split = (sequences, positions, -1, dims.heads, dims.head_size)

        def attend(inputs: Tensor) -> Tensor:
            queries, keys, values = (part.transpose(1, 2) for part in inputs.view(split).unbind(2))
            return attention(queries, keys, values, bias, dims.head_size**-0.5)

        for layer in self.encoder:
            hidden = layer(hidden, attend)
        hidden = layer_norm(hidden)
        summary = hidden.flatten(0, 1).index_select(0, batch.last)
        to_history = self._recency_bias(*history_ages(batch))
        return encoder_output(batch, summary, hidden, self.keys_and_values.weight, dims, to_history)

    def decode(
        self, history: EncoderOutput, level: int, state: Tensor | None, tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        # The state is the history's summary plus the embeddings of the prefix.
        first_code = self.first_code[max(level - 1, 0) :][: tokens.shape[2]]
        added = functional.embedding(tokens + first_code, self.codes)  # [query, beam, level, width]
        if state is None:
            start = history.summary.index_select(0, history.batch.query_request) * SUMMARY_SCALE
            states = torch.cat([start[:, None, None], added * PREFIX_SCALE], dim=2).cumsum(2)
        else:
            states = torch.add(state[:, :, None], added, alpha=PREFIX_SCALE)
        hidden, scale = states.flatten(1, 2), self.dims.head_size**-0.5
        for index, layer in enumerate(self.decoder):
            hidden = layer(hidden, partial(history.attend, index, scale=scale))
        return apply_heads(self.heads, level, layer_norm(hidden).view_as(states)), states[:, :, -1]
