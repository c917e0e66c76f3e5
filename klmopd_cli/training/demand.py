"""What the middle window's requests were worth to each objective."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from klmopd_cli.data.ragged import pieces, run_heads, spread
from klmopd_cli.data.shuffle import random_stream
from klmopd_cli.data.statistics import capped
from klmopd_cli.engine import processes
from klmopd_cli.engine.checkpoints import Monitor
from klmopd_cli.engine.loop import Part, adam, optimise
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.training.setting import Setting

HEAD_REQUESTS = 65_536
HEAD_STEPS = 300
HEAD_BATCH = 512


class Baskets:
    """The rows of each of `Setting.middle_requests`."""

    def __init__(self, setting: Setting) -> None:
        self._batcher = setting.batcher
        rows = setting.rows(middle=True)
        self._item = setting.past.item[rows]
        weight = np.stack([capped(column) for column in setting.past.log.weight[rows].T])
        self._starts = np.flatnonzero(run_heads(setting.past.history_end(rows)))
        self._lengths = np.diff(self._starts, append=len(rows))
        # [objective, row], scaled so that a request is worth 1 on average
        self._weight = (weight * len(self._starts) / weight.sum(1, keepdims=True)).astype(
            np.float32
        )

    def worth(self) -> np.ndarray:
        """`[request, objective]`."""
        return np.add.reduceat(self._weight, self._starts, axis=1).T

    def rewards(self, requests: np.ndarray, items: Tensor) -> Tensor:
        """`[objective, request]`: the weight of the request's rows that hold its sampled item."""
        owner, rows = spread(self._starts[requests], self._lengths[requests])
        request, item, weight = map(
            self._batcher.tensor, (owner, self._item[rows], self._weight[:, rows])
        )
        hits = weight * (items[request] == item)
        return hits.new_zeros(len(hits), len(requests)).index_add(1, request, hits)


def fit_demand(teachers: Sequence[Recommender], setting: Setting) -> nn.Module:
    """A head from the teachers' summaries to log(E[weight_j | history] / E[weight_j]).

    A Poisson loss has that conditional mean as its optimum. Every process fits the same head.
    """
    batcher, catalogue = replace(setting.batcher, max_copies=0), setting.blueprint.catalogue
    stream = random_stream(setting.seed, "demand", 0)
    chosen = np.sort(stream.permutation(len(setting.middle_requests))[:HEAD_REQUESTS])
    summaries = []
    with torch.no_grad():
        for part in pieces(chosen, setting.micro_batch):
            batch = batcher.for_rollouts(setting.middle_requests[part], salt=0)
            summaries.append(torch.cat([t.encode(catalogue, batch).summary for t in teachers], 1))
    inputs, worth = torch.cat(summaries).float(), batcher.tensor(Baskets(setting).worth()[chosen])
    torch.manual_seed(int(stream.integers(2**62)))
    head = nn.Sequential(nn.Linear(inputs.shape[1], 32), nn.ReLU(), nn.Linear(32, len(teachers)))

    def loss(some: Tensor) -> dict[str, Tensor]:
        return {"loss": nn.functional.poisson_nll_loss(head(inputs[some]), worth[some])}

    def parts_of(_: int) -> list[Part]:
        return [partial(loss, batcher.tensor(stream.integers(len(chosen), size=HEAD_BATCH)))]

    with processes.alone():
        head.to(batcher.device)
        optimise(head, adam(head, 3e-3), parts_of, HEAD_STEPS, Monitor("the demand head"))
    return head.requires_grad_(False)
