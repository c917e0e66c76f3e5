"""Gives each row of a log its role: by time, or by leaving out each user's last rows."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from klmopd_cli.data.filtering import without_rare
from klmopd_cli.data.log import Log, user_blocks
from klmopd_cli.data.ragged import run_heads
from klmopd_cli.data.times import SECOND, microseconds, time_text
from klmopd_cli.errors import InputError
from klmopd_cli.spec.data import DataSpec
from klmopd_cli.spec.experiment import Spec


class Role(IntEnum):
    """What a row is for. Every row can be history for its user's later rows."""

    PRETRAINING = 0
    FINE_TUNING = 1  # the middle window, for the teachers and the arms
    TEST = 2
    HISTORY_ONLY = 3  # never trained on, counted or scored


WINDOWS = {"pretraining": Role.PRETRAINING, "middle": Role.FINE_TUNING, "test": Role.TEST}
HELD_OUT = 2  # of a user's requests, under leave-one-out: one for validation, and one for the test
NO_CUTS = (-(2**63), -(2**63))  # leave-one-out has none, and no split by time has these


@dataclass(frozen=True)
class Split:
    log: Log  # all rows in play
    role: np.ndarray  # [row] int8
    cuts: tuple[int, int]  # the times at which the middle and the test window start
    min_item_count: int = 1
    dropped_rows: int = 0  # the real test window, when validating
    item_set: pa.Array | None = None  # under leave-one-out, the IDs of all the file's items
    left_out: dict[str, int] = field(default_factory=dict)  # rows of rare users and items

    @classmethod
    def by_time(
        cls, log: Log, cuts: tuple[int, int], min_item_count: int = 1, dropped_rows: int = 0
    ) -> Self:
        """A row at a cut belongs to the later window."""
        role = np.full(len(log), Role.PRETRAINING, dtype=np.int8)
        role[log.time >= cuts[0]] = Role.FINE_TUNING
        role[log.time >= cuts[1]] = Role.TEST
        return cls(log, role, cuts, min_item_count, dropped_rows)

    @classmethod
    def leaving_one_out(
        cls, log: Log, min_item_count: int = 1, validating: bool = False, final: bool = False
    ) -> Self:
        """Rows of one user and time share a role, since nothing says which of them came last."""
        role = np.concatenate(
            [_roles_by_user(log, rows, final) for rows in user_blocks(log.offsets)]
        )
        rows, item_set = len(log), log.item_ids
        if validating and not final:
            log, role = log.select(role != Role.TEST), role[role != Role.TEST]
            role[role == Role.HISTORY_ONLY] = Role.TEST
        return cls(log, role, NO_CUTS, min_item_count, rows - len(log), item_set)

    @property
    def leaves_one_out(self) -> bool:
        return self.item_set is not None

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
        if self.leaves_one_out and self.min_item_count == 1:
            return np.ones(len(self.log.item_ids), bool)
        return self.log.item_counts(self.is_training) >= self.min_item_count

    @cached_property
    def catalogue(self) -> pa.Array:
        """The IDs of its items, in the log's order. Some may have no training row."""
        if self.item_set is not None and self.min_item_count == 1:
            return self.item_set
        return self.log.item_ids.filter(pa.array(self.in_catalogue))


def _roles_by_user(log: Log, rows: slice, final: bool) -> np.ndarray:
    bounds = log.block_offsets(rows)
    user = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    request = np.cumsum(run_heads(user, log.time[rows]))
    earlier, later = request - request[bounds[:-1]][user], request[bounds[1:] - 1][user] - request
    # A user who would have nothing left to train on is not scored, and all their rows train.
    held_out = np.where((earlier + later >= HELD_OUT) & (not final), HELD_OUT, 0)
    role = np.full(len(user), Role.PRETRAINING, dtype=np.int8)
    role[(later == held_out) & (earlier > 0)] = Role.FINE_TUNING
    role[later < held_out] = Role.HISTORY_ONLY
    role[(later < held_out) & (later == 0)] = Role.TEST
    return role


def split_log(log: Log, spec: Spec, final: bool = False) -> Split:
    """With `final` there is no test window, and every row is for training."""
    log, left_out = without_rare(log, spec.data)
    validating = spec.evaluation.window == "validation" and not final
    if spec.data.leaves_one_out:
        split = Split.leaving_one_out(log, spec.data.min_item_count, validating, final)
    else:
        split = _split_by_time(log, spec.data, validating, final)
    split = replace(split, left_out=left_out)
    _refuse_empty_windows(split, list(spec.objectives), final)
    return split


def _split_by_time(log: Log, data: DataSpec, validating: bool, final: bool) -> Split:
    """When validating or final, the windows share the rows in play in their usual proportion."""
    # `order` spreads rows of one time over microseconds, and no cut may fall among those.
    has_order = any(each.columns and each.columns.order for each in data.sources)
    tick, rows, cuts = SECOND if has_order else 1, len(log), None
    if dates := [each for each in data.split if isinstance(each, datetime)]:
        middle_start, test_start = (microseconds(date) // tick * tick for date in dates)
        cuts = middle_start, test_start
        first, second, third = map(Fraction, _rows_between(log.time, cuts, final))
    else:
        first, second, third = (Fraction(str(share)) for share in data.split)
    total = first + second + (0 if final else third)
    shares = first / total, (first + second) / total
    if cuts is None or final:
        cuts = _cuts(log.time, shares, tick)
    if validating:
        log = log.select(log.time < cuts[1])
        cuts = _cuts(log.time, shares, tick)
    return Split.by_time(log, cuts, data.min_item_count, rows - len(log))


def _rows_between(time: np.ndarray, cuts: tuple[int, int], final: bool) -> list[int]:
    """Of each window."""
    counts = np.diff([0, *(np.count_nonzero(time < cut) for cut in cuts), len(time)]).tolist()
    for window, count in zip(WINDOWS, counts, strict=True):
        if not count and not (final and window == "test"):
            raise InputError(
                f"the dates of data.split leave no row in the {window} window. The log runs from "
                f"{time_text(time.min())} to {time_text(time.max())} (UTC)"
            )
    return counts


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
    if len(split.catalogue) < 2:
        remedy = "Lower data.min_item_count" if shrunk else "Check data.columns.item"
        raise InputError(f"the catalogue is too small: it needs two items or more. {remedy}")
    if not log.history_length.any() and len(log) > len(log.user_ids):
        raise InputError(
            "each user (or session) has one time, so no row has a history. Name a column that "
            "breaks the ties, such as an offset or a time of day, in data.columns.order"
        )
    if split.leaves_one_out and not final and split.is_training.all():
        raise InputError(
            f"leave-one-out needs users with {HELD_OUT + 1} rows or more, at different times, and "
            f"none of the {len(log.user_ids):,} has so many. Check the file's users"
        )
    for window, rows in split.windows().items():
        if final and window == "test":
            continue
        usable = rows & (log.history_length > 0)
        remedy = "Use a longer log, or change data.split"
        if split.leaves_one_out:
            remedy = "Use a log with more rows for each user"
        if shrunk and window != "test":
            usable &= catalogue[log.item]
            remedy += ", or lower data.min_item_count"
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
