"""Ends a stage early once its loss on held-out rows has stopped falling.

Such a stage skips ahead to its last steps, whose low learning rate settles the weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from klmopd_cli.engine import distributed
from klmopd_cli.engine.learner import Learner

CHECKS = 12  # in a whole budget
PATIENCE = 3  # checks in a row without a new lowest loss
CLOSING_SHARE = 0.25  # of the budget: the last steps, which are never skipped


def closing_step(steps: int) -> int:
    """The first of the last steps."""
    return steps - int(steps * CLOSING_SHARE)


class EarlyStopping(NamedTuple):
    held_out_loss: Callable[[], float]
    until: int  # the rows stay held out for so many steps

    def check(self, learner: Learner) -> None:
        """Call it after each step."""
        done, steps = learner.done, learner.steps
        if done > self.until or done * CHECKS // steps == (done - 1) * CHECKS // steps:
            return
        learner.log_held_out(self.held_out_loss())
        losses = [loss for _, loss in learner.held_out]
        has_stalled = len(losses) - 1 - int(np.argmin(losses)) >= PATIENCE
        if distributed.broadcast_flag(has_stalled) and done < closing_step(steps):
            learner.skip_to(closing_step(steps))
