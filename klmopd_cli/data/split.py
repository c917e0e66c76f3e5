"""Gives each row of a log its role: by time, into pretraining, middle and test windows."""

from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np

from klmopd_cli.data.log import Log
from klmopd_cli.errors import InputError
from klmopd_cli.spec.experiment import Spec


class Role(IntEnum):
    """What a row is for. Every row can be history for its user's later rows."""

    PRETRAINING = 0
    FINE_TUNING = 1  # the middle window, for the teachers and the arms
    TEST = 2
    HISTORY_ONLY = 3  # never trained on, counted or scored


WINDOWS = {"pretraining": Role.PRETRAINING, "middle": Role.FINE_TUNING, "test": Role.TEST}


@dataclass(frozen=True)
class Split:
    log: Log  # all rows in play
    role: np.ndarray  # [row] int8
    cuts: tuple[int, int]  # the times at which the middle and the test window start
    min_item_count: int = 1
    dropped_rows: int = 0  # the real test window, when validating

    @classmethod
    def by_time(
        cls, log: Log, cuts: tuple[int, int], min_item_count: int = 1, dropped_rows: int = 0
    ) -> Self:
        """A row at a cut belongs to the later window."""
        role = np.full(len(log), Role.PRETRAINING, dtype=np.int8)
        role[log.time >= cuts[0]] = Role.FINE_TUNING
        role[log.time >= cuts[1]] = Role.TEST
        return cls(log, role, cuts, min_item_count, dropped_rows)

    @property
    def is_training(self) -> np.ndarray:
        return self.role <= Role.FINE_TUNING

    @cached_property
    def past(self) -> Log:
        """The training rows, numbered without a look at the others."""
        return self.log if self.is_training.all() else self.log.select(self.is_training)

    def windows(self) -> dict[str, np.ndarray]:
        """A mask over the rows of `log` for each window."""
        return {name: self.role == role for name, role in WINDOWS.items()}

    def targets(self, role: Role) -> np.ndarray:
        """A mask of the rows of this role that have a history."""
        return (self.role == role) & (self.log.history_length > 0)

    @cached_property
    def in_catalogue(self) -> np.ndarray:
        """[item of `log`] bool."""
        return self.log.item_counts(self.is_training) >= self.min_item_count


def split_log(log: Log, spec: Spec, final: bool = False) -> Split:
    """With `final` there is no test window: the other two share all rows in their proportion."""
    first, second, third = (Fraction(str(share)) for share in spec.data.split)
    total = first + second + (0 if final else third)
    shares = first / total, (first + second) / total
    rows = len(log)
    # `order` spreads rows of one time over microseconds, and no cut may fall among those.
    has_order = any(each.columns and each.columns.order for each in spec.data.sources)
    tick = 1_000_000 if has_order else 1
    if spec.evaluation.window == "validation" and not final:
        log = log.select(log.time < _cuts(log.time, shares, tick)[1])
    split = Split.by_time(
        log, _cuts(log.time, shares, tick), spec.data.min_item_count, rows - len(log)
    )
    _refuse_empty_windows(split, list(spec.objectives), final)
    return split


def _cuts(time: np.ndarray, shares: tuple[Fraction, Fraction], tick: int) -> tuple[int, int]:
    indices = [int(len(time) * share) for share in shares if share < 1]
    cuts = [*(np.partition(time, indices)[indices] // tick * tick).tolist(), int(time.max()) + 1]
    middle_start, test_start = cuts[:2]
    if middle_start == test_start:
        middle_start = int(time.max(where=time < test_start, initial=time.min())) // tick * tick
    if middle_start <= time.min():
        raise InputError(
            f"the log is too small to split by time: its {len(time):,} rows have "
            f"{len(np.unique(time)):,} distinct times, and none falls in the pretraining window. "
            "Use a longer log or a finer time column, or change data.split"
        )
    return middle_start, test_start


def _refuse_empty_windows(split: Split, objectives: list[str], final: bool) -> None:
    log, catalogue = split.log, split.in_catalogue
    shrunk = split.min_item_count > 1
    if catalogue.sum() < 2:
        remedy = "Lower data.min_item_count" if shrunk else "Check data.columns.item"
        raise InputError(f"the catalogue is too small: it needs two items or more. {remedy}")
    if not log.history_length.any() and len(log) > len(log.user_ids):
        raise InputError(
            "each user (or session) has one time, so no row has a history. Name a column that "
            "breaks the ties, such as an offset or a time of day, in data.columns.order"
        )
    for window, rows in split.windows().items():
        if final and window == "test":
            continue
        usable = rows & (log.history_length > 0)
        remedy = "Use a longer log, or change data.split"
        if shrunk and window != "test":
            usable &= catalogue[log.item]
            remedy += " or data.min_item_count"
        place = f"in the {window} window ({np.count_nonzero(rows):,} rows)"
        if window == "pretraining":
            if not usable.any():
                raise InputError(
                    f"the log is too small: no row {place} has a history, an earlier row of the "
                    f"same user. {remedy}, and check data.columns.user"
                )
            continue
        for name, weight in zip(objectives, log.weight.T, strict=True):
            if not np.any(weight, where=usable):
                raise InputError(
                    f"objectives.{name} has no rows with a history {place}. "
                    f"{remedy}, or give it more events"
                )
