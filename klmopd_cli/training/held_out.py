"""The rows that a supervised stage is judged on as it trains, and which rows each step takes."""

from typing import NamedTuple

import numpy as np

from klmopd_cli.data.ragged import run_heads
from klmopd_cli.data.randomness import hash_to_unit
from klmopd_cli.engine.early_stopping import CHECKS, CLOSING_SHARE, closing_step
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.context import TrainContext

MAX_ROWS, MIN_ROWS = 4096, 128  # fewer say too little, so the stage then runs to its budget
MAX_SHARE = 0.05  # of a stage's own rows
BUDGET_PER_ROW = 64  # training rows for each held-out one, so that the checks cost about 5%


class WeightedRows(NamedTuple):
    rows: np.ndarray  # ascending
    weight: np.ndarray

    def take(self, indices: np.ndarray) -> "WeightedRows":
        return WeightedRows(self.rows[indices], self.weight[indices])


def newest(context: TrainContext, rows: np.ndarray, lateness: np.ndarray, most: int) -> np.ndarray:
    """A mask of whole requests, with at most `most` rows. Equally late ones are drawn by lot."""
    ends = context.past.history_end(rows)
    order = np.lexsort([ends, hash_to_unit(ends, 0), -lateness])
    bounds = np.append(np.flatnonzero(run_heads(ends[order])), len(rows))
    count = bounds[bounds <= most].max()
    is_held = np.zeros(len(rows), dtype=bool)
    is_held[order[: count if count >= MIN_ROWS else 0]] = True
    return is_held


def most_held_out(budget: Budget) -> int:
    if budget.steps < CHECKS or budget.batch_size == 1:
        return 0
    return min(budget.requests // BUDGET_PER_ROW, MAX_ROWS)


class StepRows:
    """`late` rows are kept out of all but the last steps, which make up for it: there they are
    taken as often as the others were in the whole stage, and at least once.
    """

    def __init__(
        self,
        context: TrainContext,
        data: WeightedRows,
        is_late: np.ndarray,
        budget: Budget,
        stage: str,
    ) -> None:
        self._data, self._size = data, budget.batch_size
        self._closing, self._late = closing_step(budget.steps), np.flatnonzero(is_late)
        self._others = np.flatnonzero(~is_late) if len(self._late) else None
        others = data.rows if self._others is None else data.rows[self._others]
        self._sampler = context.sampler(others, stage)
        if len(self._late):
            self._late_sampler = context.sampler(data.rows[self._late], f"{stage}/late")
            fair = self._size * is_late.mean() / CLOSING_SHARE
            once = len(self._late) / (budget.steps - self._closing)
            self._late_size = min(int(np.ceil(max(fair, once))), self._size - 1)

    def __call__(self, step: int) -> WeightedRows:
        if self._others is None:
            return self._data.take(self._sampler.take(step, self._size))
        if step < self._closing:
            return self._data.take(self._others[self._sampler.take(step, self._size)])
        late = self._late[self._late_sampler.take(step - self._closing, self._late_size)]
        others = self._others[self._sampler.take(step, self._size - self._late_size)]
        return self._data.take(np.sort(np.append(others, late)))
