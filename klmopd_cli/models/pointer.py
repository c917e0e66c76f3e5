"""Shares a request's probability between the generator and the items it can point at."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from klmopd_cli.batching.batch import PointerCandidates
from klmopd_cli.models.kernels import in_blocks, linear, linear_relu

HIDDEN = 64
LOGIT_LIMIT = 25.0  # keeps every share far from float32's underflow
GATE_OFFSET = 4.0  # the generator starts with about as much as 55 candidates together


class Mixture(NamedTuple):
    """The generator's share and a request's candidates' shares sum to one."""

    log_generator: Tensor  # [request]
    candidates: Tensor  # [candidate] positive, but 0 for padding


class Pointer(nn.Module):
    def __init__(
        self, candidate_features: int, request_features: int, hidden: int, width: int
    ) -> None:
        super().__init__()
        self.read_slot = nn.Linear(candidate_features, hidden, bias=False)
        self.read_summary = nn.Linear(width, hidden, bias=False)
        self.read_context = nn.Linear(request_features, hidden)
        nn.init.normal_(self.read_summary.weight, std=0.01)
        self.mix = nn.Linear(hidden, hidden // 2)
        self.score = nn.Parameter(torch.randn(hidden // 2) * 2 / (hidden // 2) ** 0.5)
        self.gate = nn.Linear(hidden, 1)

    def forward(self, summary: Tensor, features: Tensor, candidates: PointerCandidates) -> Mixture:
        """`summary` and `features` describe the requests."""
        request = self.read_summary(summary.float()) + self.read_context(features)
        logits = in_blocks(partial(self._logits, request), candidates.request, candidates.features)
        logits = logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
        gate = (self.gate(request.relu())[:, 0] + GATE_OFFSET).clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
        odds = logits.exp() * candidates.odds_scale
        total = gate.exp().index_add(0, candidates.request, odds)
        return Mixture(gate - total.log(), odds / total.index_select(0, candidates.request))

    def _logits(self, by_request: Tensor, owner: Tensor, features: Tensor) -> Tensor:
        """`[candidate]`. `owner` is each one's row of `by_request`, `[request, hidden]`."""
        hidden = linear(features, self.read_slot.weight, by_request.index_select(0, owner)).relu_()
        return linear_relu(hidden, self.mix.weight, self.mix.bias) @ self.score
