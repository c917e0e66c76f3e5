"""The histories and random numbers of each distillation step. Every arm gets the same."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch
from klmopd_cli.batching.batcher import Batcher
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.further_arms.baskets import BasketRows, Baskets

# A history that the budget would visit many times is drawn several times in a row, and encoded
# once. These two limits keep the steps varied.
MIN_EPOCHS = 2
MIN_HISTORIES = 128  # in a step


class RolloutBatch(NamedTuple):
    """One micro-batch."""

    batch: Batch
    teachers_batch: Batch | None  # None if they read `batch`
    noise: Tensor  # [request, level] uniform in [0, 1)
    guide_noise: Tensor  # [request] likewise
    weight: float  # as `MicroBatch.weight`
    basket_rows: BasketRows | None


class DistillationBatches:
    def __init__(
        self,
        context: TrainContext,
        budget: Budget,
        rollouts: int,
        teaching: TrainContext | None,
        baskets: Baskets | None,
    ) -> None:
        """`teaching` is the teachers' context, if they have a model of their own."""
        self._context, self._size, self._rollouts = context, budget.batch_size, rollouts
        self._teaching, self._baskets = teaching, baskets
        epochs = budget.requests // len(context.middle_requests)
        self.draws = max(min(epochs // MIN_EPOCHS, budget.batch_size // MIN_HISTORIES), 1)
        self._sampler = context.sampler(np.repeat(context.middle_requests, self.draws), "distill")
        self.parts = context.micro_batches(budget.batch_size, rollouts)

    def __call__(self, step: int) -> tuple[RolloutBatch, ...]:
        context, teaching = self._context, self._teaching
        stream, mask_seed = context.step_randomness("distill", step)
        chosen = self._sampler.take(step, self._size) // self.draws
        shape = (self._size, self._rollouts, context.factory.dims.levels)
        noise = torch.from_numpy(stream.random(shape, dtype=np.float32))
        guide_noise = torch.from_numpy(stream.random(shape[:2], dtype=np.float32))
        rows = [context.middle_requests[chosen[part.span]] for part in self.parts]

        def batches_of(batcher: Batcher) -> Sequence[Batch]:
            return batcher.pad([batcher.for_rollouts(r, mask_seed, self._rollouts) for r in rows])

        batches = batches_of(context.batcher)
        theirs = batches_of(teaching.batcher) if teaching else [None] * len(batches)
        return tuple(
            RolloutBatch(
                batches[index],
                theirs[index],
                noise[span].flatten(0, 1),
                guide_noise[span].flatten(),
                weight,
                self._baskets.rows_of(chosen[span].repeat(self._rollouts))
                if self._baskets
                else None,
            )
            for index, (span, weight) in enumerate(self.parts)
        )
