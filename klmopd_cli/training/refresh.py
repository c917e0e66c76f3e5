"""Fine-tunes a trained model on recent rows, and keeps the change only if it helps."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from klmopd_cli.data.randomness import hash_to_unit
from klmopd_cli.data.split import Role
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.learner import steps_taken
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_statistics import capped
from klmopd_cli.spec.resolved import ResolvedSpec
from klmopd_cli.spec.sizing import fine_tuning_rate
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.arms import weight_average
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.held_out import WeightedRows
from klmopd_cli.training.supervised import fine_tune, held_out_examples, loss_on

RECENT_SHARE = 0.1  # of the log is trained on at least, so that one odd day cannot take over
PASSES = 1.0  # rows drawn for each new row, so that many small refreshes train as one large one
MIN_STEPS = 8
RATE_SCALE = 0.5  # of the teachers' learning rate
MIN_NEW_ROWS = 50  # fewer cannot show whether training helps, and wait for the next refresh
HELD_OUT_SHARE, MAX_HELD_OUT = 0.2, 3000  # of the new rows
SHARES = (0.0, 0.5, 1.0)  # of the way from the starting weights to the fine-tuned ones

Weights = dict[str, Tensor]


class Outcome(NamedTuple):
    """What became of the weights. The losses are on the held-out rows."""

    steps: int = 0
    held_out_rows: int = 0
    share_kept: float = 0.0
    loss_before: float | None = None
    loss_after: float | None = None


def roles(past: Histories, is_new: np.ndarray, has_times: bool, seed: int) -> np.ndarray:
    """`[row]`: the recent rows fine-tune, but for some users' new rows, which test the result."""
    log, role = past.log, np.full(len(is_new), Role.HISTORY_ONLY, dtype=np.int8)
    is_usable = is_new & (log.history_length > 0) & log.weight.any(axis=1)
    if (count := np.count_nonzero(is_usable)) < MIN_NEW_ROWS:
        return role
    role[is_new] = Role.FINE_TUNING
    if has_times:
        role[log.time >= np.quantile(log.time, 1 - RECENT_SHARE, method="lower")] = Role.FINE_TUNING
    lot = hash_to_unit(past.user_hash, seed)[log.user]
    limit = np.quantile(lot[is_usable], min(HELD_OUT_SHARE, MAX_HELD_OUT / count), method="lower")
    role[is_usable & (lot <= limit)] = Role.TEST
    return role


def refresh_budget(spec: ResolvedSpec, new_rows: int) -> Budget:
    """At most the rows of one arm's distillation, however long the model has waited."""
    own, rows = spec.refresh, min(PASSES * new_rows, spec.distill.budget.requests)
    batch_size = own.batch_size or spec.distill.batch_size
    steps = own.steps or max(math.ceil(rows / batch_size), MIN_STEPS)
    return Budget(steps, batch_size, own.learning_rate or RATE_SCALE * fine_tuning_rate(spec))


def refresh_weights(
    start: Weights, context: TrainContext, budget: Budget, checkpointer: Checkpointer
) -> tuple[Weights, Outcome]:
    """`context.role` is from `roles`. Of equal losses, the weights nearest to `start` win."""
    weight, held_out = context.past.log.weight, context.rows(Role.TEST)
    mix = context.importance * weight[context.rows(Role.FINE_TUNING)].any(axis=0)
    if not mix.any():
        return start, Outcome()
    model = context.factory.training_model(start)
    tuning = replace(context, importance=mix)
    curve = fine_tune(model, tuning, mix / mix.sum(), budget, checkpointer)
    ends = [start, {name: value.cpu() for name, value in model.state_dict().items()}]
    choices = [weight_average(ends, [1 - share, share]) for share in SHARES]
    losses = _losses(choices, context, held_out)
    best = int(np.nanargmin(losses))
    outcome = Outcome(steps_taken(curve), len(held_out), SHARES[best], losses[0], losses[best])
    return choices[best], outcome


def _losses(choices: list[Weights], context: TrainContext, rows: np.ndarray) -> list[float]:
    """The loss that training lowers, on these rows, weighted as the joint score is."""
    weight = np.zeros(len(rows))
    for importance, own in zip(context.importance, context.past.log.weight[rows].T, strict=True):
        if own.any():
            weight += importance * capped(own) / capped(own).sum()
    parts = held_out_examples(context, WeightedRows(rows, weight))
    return [loss_on(context.factory.model(weights), context, parts) for weights in choices]
