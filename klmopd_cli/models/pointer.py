"""Shares a request's probability between the generator and the items it can point at."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from klmopd_cli.data.batches import Copies

HIDDEN = 32
LOGIT_LIMIT = 25.0  # keeps every share far from float32's underflow


class Shares(NamedTuple):
    """Log-probabilities that sum to one over a request's generator and slots."""

    generator: Tensor  # [request]
    slots: Tensor  # [slot]


class Pointer(nn.Module):
    def __init__(self, slot_features: int, request_features: int, width: int) -> None:
        super().__init__()
        self.read_slot = nn.Linear(slot_features, HIDDEN, bias=False)
        self.read_summary = nn.Linear(width, HIDDEN, bias=False)
        self.read_context = nn.Linear(request_features, HIDDEN)
        nn.init.normal_(self.read_summary.weight, std=0.01)
        self.mix = nn.Linear(HIDDEN, HIDDEN // 2)
        self.score = nn.Parameter(torch.randn(HIDDEN // 2) * 0.5)
        self.gate = nn.Linear(HIDDEN, 1)

    def forward(self, summary: Tensor, copies: Copies) -> Shares:
        request = self.read_summary(summary.float()) + self.read_context(copies.context)
        hidden = request.index_select(0, copies.request)
        hidden = hidden.addmm_(copies.features, self.read_slot.weight.T).relu_()  # [slot, hidden]
        slots = (self.mix(hidden).relu_() @ self.score).clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
        # The generator starts with about as much as all slots together.
        generator = (self.gate(request.relu())[:, 0] + 4).clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
        log_total = generator.exp().index_add(0, copies.request, slots.exp()).log()
        return Shares(generator - log_total, slots - log_total.index_select(0, copies.request))
