"""Training on real rows. Pretraining, teachers and `joint-sft` differ in rows and weights."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.split import Role
from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.learner import Curve, Gradient, Learner, adam, differentiate, summed
from klmopd_cli.engine.loop import optimise
from klmopd_cli.features.item_statistics import capped
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.context import TrainContext

RECENCY = 4.0  # how much more the middle window's newest row weighs than its oldest


class Examples(NamedTuple):
    batch: Batch
    weight: Tensor  # [query] its share of the step's weight; 0 if the model cannot list its target


def pretrain(
    context: TrainContext, budget: Budget, checkpointer: Checkpointer
) -> tuple[Recommender, Curve]:
    torch.manual_seed(int(random_stream(context.seed, "pretrain/start", 0).integers(2**62)))
    model, rows = context.factory.training_model(), context.rows(Role.PRETRAINING)
    weight = np.broadcast_to(1.0, len(rows))
    return model, _fit(model, context, rows, weight, budget, "pretrain", checkpointer)


def fine_tune(
    model: Recommender,
    context: TrainContext,
    mix: np.ndarray,
    budget: Budget,
    checkpointer: Checkpointer,
) -> Curve:
    """On the middle window, where objective `j` has the share `mix[j]` of all weight."""
    rows = context.rows(Role.FINE_TUNING)
    recency = RECENCY**context.middle_lateness
    weight = np.zeros(len(rows))
    for objective in np.flatnonzero(mix):
        own = capped(context.past.log.weight[rows, objective]) * recency
        weight += own * (mix[objective] / own.sum())
    return _fit(model, context, rows[weight > 0], weight[weight > 0], budget, "tune", checkpointer)


def _fit(
    model: Recommender,
    context: TrainContext,
    rows: np.ndarray,
    weight: np.ndarray,
    budget: Budget,
    stage: str,
    checkpointer: Checkpointer,
) -> Curve:
    sampler, batcher, prior = context.sampler(rows, stage), context.batcher, context.factory.prior
    parts = context.micro_batches(budget.batch_size)

    def batch_of(step: int) -> tuple[Examples, ...]:
        _, mask_seed = context.step_randomness(stage, step)
        chosen = sampler.take(step, budget.batch_size)
        share = torch.from_numpy(weight[chosen] / weight[chosen].sum()).float()
        batches = [batcher.for_targets(rows[chosen[part.span]], mask_seed) for part in parts]
        return tuple(
            Examples(batch, share[part.span] * part.weight * batch.reachable)
            for batch, part in zip(batcher.pad(batches), parts, strict=True)
        )

    def gradient_of(examples: Examples) -> Gradient:
        log_probs = model.target_log_probs(prior, examples.batch)
        return differentiate(model, -(log_probs @ examples.weight))

    def dropout_seed_of(step: int) -> int:
        return context.step_randomness(stage, step)[1] + distributed.rank()

    (curve,) = optimise(
        [Learner(model.train(), adam(model, budget.learning_rate), budget.steps, checkpointer)],
        batch_of,
        lambda step: (summed(threads.side_by_side(gradient_of, step)),),
        side_by_side=context.side_by_side,
        dropout_seed_of=dropout_seed_of if context.factory.spec.dropout else None,
    )
    model.eval()
    return curve
