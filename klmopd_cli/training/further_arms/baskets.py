"""What the middle window's requests were worth to each objective."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.batching.padding import power_of_two, repeat_to, zeros_to
from klmopd_cli.data.ragged import run_heads, spread
from klmopd_cli.data.split import Role
from klmopd_cli.features.item_statistics import capped
from klmopd_cli.training.context import TrainContext


class BasketRows(NamedTuple):
    request: Tensor  # [row]
    item: Tensor  # [row]
    weight: Tensor  # [row, objective] 0 for padding

    def rewards(self, items: Tensor) -> Tensor:
        """`[objective, request]`: the weight of the request's rows that hold its sampled item."""
        hits = self.weight * (items[self.request] == self.item)[:, None]
        return hits.new_zeros(len(items), hits.shape[1]).index_add(0, self.request, hits).T


class Baskets:
    """The rows of each of `TrainContext.middle_requests`."""

    def __init__(self, context: TrainContext) -> None:
        rows, self._padded = context.rows(Role.FINE_TUNING), context.batcher.padded
        self._item = context.past.item[rows]
        weight = np.stack([capped(column) for column in context.past.log.weight[rows].T])
        self._starts = np.flatnonzero(run_heads(context.past.history_end(rows)))
        self._lengths = np.diff(self._starts, append=len(rows))
        weight = weight * len(self._starts) / weight.sum(1, keepdims=True)
        self._weight = weight.T.astype(np.float32)  # [row, objective]; a request's mean is 1

    def worth(self) -> np.ndarray:
        """`[request, objective]`."""
        return np.add.reduceat(self._weight, self._starts)

    def rows_of(self, requests: np.ndarray) -> BasketRows:
        owner, rows = spread(self._starts[requests], self._lengths[requests])
        request, item, weight = map(torch.from_numpy, (owner, self._item[rows], self._weight[rows]))
        size = power_of_two(len(rows)) if self._padded else len(rows)
        return BasketRows(repeat_to(request, size), repeat_to(item, size), zeros_to(weight, size))
