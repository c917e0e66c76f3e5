"""Training on real rows. Pretraining, teachers and `joint-sft` differ in rows and weights."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch
from klmopd_cli.data.ragged import pieces
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.split import Role
from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.early_stopping import EarlyStopping, closing_step
from klmopd_cli.engine.learner import Curve, Gradient, Learner, adam, differentiate, summed
from klmopd_cli.engine.loop import optimise
from klmopd_cli.engine.transfer import to_device
from klmopd_cli.features.item_statistics import capped
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.held_out import MAX_SHARE, StepRows, WeightedRows, most_held_out, newest

# Of a target that the pointer lacks. Few of those reach a list, and at full weight they give the
# generator so large a share that its guesses push better candidates out.
TAIL_WEIGHT = 0.3
RECENCY = 4.0  # how much more the middle window's newest row weighs than its oldest


class Examples(NamedTuple):
    batch: Batch
    weight: Tensor  # [query] its share of the step's weight; 0 if the model cannot list its target


def pretrain(
    context: TrainContext, budget: Budget, checkpointer: Checkpointer
) -> tuple[Recommender, Curve]:
    torch.manual_seed(int(random_stream(context.seed, "pretrain/start", 0).integers(2**62)))
    model, rows = context.factory.training_model(), context.rows(Role.PRETRAINING)
    data = WeightedRows(rows, np.broadcast_to(1.0, len(rows)))
    step_rows = StepRows(context, data, np.zeros(len(rows), dtype=bool), budget, "pretrain")
    # It never trains on the middle window, so it need hold out no rows of its own.
    middle = context.rows(Role.FINE_TUNING)
    middle = middle[newest(context, middle, np.zeros(len(middle)), most_held_out(budget))]
    held_out = WeightedRows(middle, np.ones(len(middle)))
    stopping = _early_stopping(model, context, held_out, budget.steps)
    return model, _fit(model, context, step_rows, stopping, budget, "pretrain", checkpointer)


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
    data = WeightedRows(rows, weight).take(weight > 0)
    most = min(most_held_out(budget), int(len(data.rows) * MAX_SHARE))
    is_held = newest(context, data.rows, context.middle_lateness[weight > 0], most)
    stopping = _early_stopping(model, context, data.take(is_held), closing_step(budget.steps))
    step_rows = StepRows(context, data, is_held, budget, "tune")
    return _fit(model, context, step_rows, stopping, budget, "tune", checkpointer)


def _emphasis(batch: Batch) -> Tensor:
    """`[target]`: 0 if the model cannot list it, and less than 1 if only the generator can."""
    if batch.targets is None or batch.candidates is None:
        return batch.reachable
    return torch.where(batch.targets.candidate >= 0, 1.0, TAIL_WEIGHT * batch.reachable)


def held_out_examples(context: TrainContext, held_out: WeightedRows) -> list[Examples]:
    """As micro-batches on the device, with no item masked."""
    parts = []
    for some in pieces(np.arange(len(held_out.rows)), context.micro_batch_size):
        batch = context.batcher.for_targets(held_out.rows[some], mask_seed=None)
        weight = torch.from_numpy(held_out.weight[some]).float()
        parts.append(to_device(Examples(batch, weight * _emphasis(batch)), context.device))
    return parts


@torch.no_grad()
def loss_on(model: Recommender, context: TrainContext, parts: list[Examples]) -> float:
    """The loss that training lowers."""
    prior, in_parts = context.factory.prior, threads.side_by_side if context.side_by_side else map

    def loss_of(examples: Examples) -> Tensor:
        return -(model.target_log_probs(prior, examples.batch) @ examples.weight)

    return float(sum(in_parts(loss_of, parts)))


def _early_stopping(
    model: Recommender, context: TrainContext, held_out: WeightedRows, until: int
) -> EarlyStopping | None:
    if not len(held_out.rows):
        return None
    shares = held_out.weight / held_out.weight.sum()
    parts = held_out_examples(context, WeightedRows(held_out.rows, shares))

    def held_out_loss() -> float:
        loss = loss_on(model.eval(), context, parts)
        model.train()
        return loss

    return EarlyStopping(held_out_loss, until)


def _fit(
    model: Recommender,
    context: TrainContext,
    step_rows: StepRows,
    early_stopping: EarlyStopping | None,
    budget: Budget,
    stage: str,
    checkpointer: Checkpointer,
) -> Curve:
    batcher, prior = context.batcher, context.factory.prior
    parts = context.micro_batches(budget.batch_size)

    def batch_of(step: int) -> tuple[Examples, ...]:
        _, mask_seed = context.step_randomness(stage, step)
        rows, weight = step_rows(step)
        share = torch.from_numpy(weight / weight.sum()).float()
        batches = [batcher.for_targets(rows[part.span], mask_seed) for part in parts]
        return tuple(
            Examples(batch, share[part.span] * part.weight * _emphasis(batch))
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
        early_stopping=early_stopping,
    )
    model.eval()
    return curve
