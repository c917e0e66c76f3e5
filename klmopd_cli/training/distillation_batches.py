"""The histories and random numbers of each distillation step. Every arm gets the same."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.further_arms.baskets import BasketRows, Baskets
from klmopd_cli.training.further_arms.repeats import RepeatCandidates, Repeats

# A history that the budget would visit many times is drawn several times in a row, and encoded
# once. These two limits keep the steps varied.
MIN_EPOCHS = 2
MIN_HISTORIES = 128  # in a step


class RolloutBatch(NamedTuple):
    """One micro-batch."""

    batch: Batch
    noise: Tensor  # [request, level] uniform in [0, 1)
    weight: float  # as `MicroBatch.weight`
    repeat_candidates: RepeatCandidates | None
    basket_rows: BasketRows | None


class DistillationBatches:
    def __init__(
        self,
        context: TrainContext,
        budget: Budget,
        rollouts: int,
        repeats: Repeats | None,
        baskets: Baskets | None,
    ) -> None:
        self._context, self._size, self._rollouts = context, budget.batch_size, rollouts
        self._repeats, self._baskets = repeats, baskets
        epochs = budget.requests // len(context.middle_requests)
        self.draws = max(min(epochs // MIN_EPOCHS, budget.batch_size // MIN_HISTORIES), 1)
        self._sampler = context.sampler(np.repeat(context.middle_requests, self.draws), "distill")
        self._parts = context.micro_batches(budget.batch_size, rollouts)

    def __call__(self, step: int) -> tuple[RolloutBatch, ...]:
        context, batcher = self._context, self._context.batcher
        stream, mask_seed = context.step_randomness("distill", step)
        chosen = self._sampler.take(step, self._size) // self.draws
        shape = (self._size, self._rollouts, context.factory.dims.levels)
        noise = torch.from_numpy(stream.random(shape, dtype=np.float32))
        requests = [np.repeat(chosen[part.span], self._rollouts) for part in self._parts]
        rows = [context.middle_requests[some] for some in requests]
        batches = batcher.pad([batcher.for_rollouts(some, mask_seed) for some in rows])
        return tuple(
            RolloutBatch(
                batches[index],
                noise[part.span].flatten(0, 1),
                part.weight,
                self._repeats.candidates(rows[index]) if self._repeats else None,
                self._baskets.rows_of(requests[index]) if self._baskets else None,
            )
            for index, part in enumerate(self._parts)
        )
