"""The one optimisation loop. Stages differ only in their batches and their loss."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

import torch

from klmopd_cli.engine import distributed, prefetch, threads
from klmopd_cli.engine.early_stopping import EarlyStopping
from klmopd_cli.engine.learner import Curve, Gradient, Learner

CHECK_EVERY = 50  # steps between looks at the loss, each of which waits for the device

B = TypeVar("B")


def optimise(
    learners: Sequence[Learner],
    batch_of: Callable[[int], B],
    gradients_of: Callable[[B], tuple[Gradient, ...]],
    *,
    side_by_side: bool = True,
    capture: bool = True,
    dropout_seed_of: Callable[[int], int] | None = None,
    early_stopping: EarlyStopping | None = None,
) -> list[Curve]:
    """Train the learners in place, on the same batches and for as many steps.

    `batch_of(step)` runs ahead on other threads. `gradients_of` gives a gradient for each learner,
    and with `capture` it must suit a CUDA graph. Without `side_by_side`, a CPU's cores share each
    operation instead of taking a micro-batch each. `early_stopping` is for a lone learner.
    """
    first = learners[0]
    # Every process must reach its collective operations in the same order.
    is_alone = distributed.world_size() == 1
    side_by_side = side_by_side and is_alone and first.device.type == "cpu"
    while steps := range(min(learner.done for learner in learners), first.steps):
        gradients = prefetch.in_turn(
            gradients_of, batch_of, steps, first.device, capture and is_alone
        )
        with nullcontext() if side_by_side else threads.tasks_in_turn():
            for step in steps:
                if dropout_seed_of:
                    torch.manual_seed(dropout_seed_of(step))
                for learner, gradient in zip(learners, next(gradients), strict=True):
                    if learner.done == step:  # another may have had a later checkpoint
                        learner.update(gradient)
                if early_stopping:
                    early_stopping.check(first)
                _after_step(learners, step + 1)
                if early_stopping and first.done > step + 1:
                    break  # it has skipped ahead, so other batches are needed
    return [learner.curve() for learner in learners]


def _after_step(learners: Sequence[Learner], done: int) -> None:
    checkpointer, steps = learners[0].checkpointer, learners[0].steps
    checkpointer.show(done, steps)
    is_due = done < steps and distributed.broadcast_flag(checkpointer.is_due())
    for learner in learners:
        if is_due or done == steps or done % CHECK_EVERY == 0:
            learner.stop_if_diverged()
        if is_due:
            learner.save()
