"""The split by time into pretraining, middle and test windows."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from klmopd_cli.data.log import Log
from klmopd_cli.errors import InputError
from klmopd_cli.spec.experiment import Spec


@dataclass(frozen=True)
class Split:
    log: Log  # all rows in play
    middle_start: int  # microseconds; a row at a cut belongs to the later window
    test_start: int
    min_item_count: int = 1
    dropped_rows: int = 0  # the real test window, when validating

    @cached_property
    def past(self) -> Log:
        """The rows before the test window, numbered without a look at that window."""
        earlier = self.log.time < self.test_start
        return self.log if earlier.all() else self.log.select(earlier)

    def windows(self) -> dict[str, np.ndarray]:
        """A mask over the rows of `log` for each window."""
        early, late = self.log.time < self.middle_start, self.log.time >= self.test_start
        return {"pretraining": early, "middle": ~(early | late), "test": late}

    @cached_property
    def in_catalogue(self) -> np.ndarray:
        """[item of `log`] bool."""
        return self.log.item_counts(self.log.time < self.test_start) >= self.min_item_count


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
    split = Split(log, *_cuts(log.time, shares, tick), spec.data.min_item_count, rows - len(log))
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
