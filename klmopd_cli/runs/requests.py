"""What a caller gives a model to serve: users' histories, a list length and the items allowed."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.cells import whole_ids
from klmopd_cli.data.log import Log
from klmopd_cli.data.reading import read_histories, read_log
from klmopd_cli.errors import InputError
from klmopd_cli.spec.data import DataSpec, Objective
from klmopd_cli.spec.experiment import Spec

MAX_K = 100_000
# Rows that are left out for these reasons are no history, but their user still asks for a list.
NOT_HISTORY = frozenset({"no positive weight", "ignored event"})
NO_ROW_LEFT = "every row of"  # how the readers' error starts

Reader = Callable[[DataSpec, Mapping[str, Objective]], tuple[Log, dict[str, int]]]


class Users(NamedTuple):
    log: Log | None  # None if no user has a usable row
    left_out: dict[str, int]  # rows, by reason
    without_history: list[str]  # the users who are not in `log`, in the order of their IDs

    @property
    def total(self) -> int:
        return len(self.without_history) + (len(self.log.user_ids) if self.log else 0)


def read_users(histories: "str | os.PathLike[str] | pd.DataFrame", spec: Spec) -> Users:
    read = partial(read_histories, histories)
    try:
        log, left_out = read(spec.data, spec.objectives)
    except InputError as error:
        if str(error).startswith(NO_ROW_LEFT) and (everyone := _other_users(read, spec, None)):
            return Users(None, {}, everyone)
        raise
    if NOT_HISTORY.isdisjoint(left_out) or _has_every_user(log, histories, spec):
        return Users(log, left_out, [])
    return Users(log, left_out, _other_users(read, spec, log))


def users_of_log(log: Log, left_out: dict[str, int], spec: Spec) -> Users:
    """From the spec's own log, which has been read already."""
    others = [] if NOT_HISTORY.isdisjoint(left_out) else _other_users(read_log, spec, log)
    return Users(log, left_out, others)


def _has_every_user(log: Log, histories: object, spec: Spec) -> bool:
    """A quick look, which spares a DataFrame its second reading."""
    column = spec.data.columns.user if spec.data.columns else None
    if not isinstance(histories, pd.DataFrame) or column not in histories:
        return False
    return len(histories[column].unique()) == len(log.user_ids)


def _other_users(read: Reader, spec: Spec, log: Log | None) -> list[str]:
    """Reads again, with no event ignored and with an objective that gives every row a weight."""
    data = spec.data.model_copy(update={"ignore_events": ()})
    with suppress(InputError):  # a row that is left out need not be readable
        users = read(data, {**spec.objectives, "": Objective()})[0].user_ids
        if log:
            users = users.filter(pc.invert(pc.is_in(users, value_set=log.user_ids)))
        return users.to_pylist()
    return []


def list_length(k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, Real) or k % 1 != 0 or not 1 <= float(k) <= MAX_K:
        raise InputError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}")
    return int(float(k))


def allowed_items(only: Iterable[object]) -> pa.Array:
    """Distinct IDs, spelt as they would be after reading them from a file."""
    if isinstance(only, str | bytes | os.PathLike | pd.DataFrame) or not isinstance(only, Iterable):
        raise InputError("`only` takes the item IDs themselves, as in only=['a', 'b']")
    if isinstance(only, pa.Array | pa.ChunkedArray):
        only = only.to_pylist()
    (texts,) = whole_ids([pa.array([text for text in map(_id_text, only) if text], pa.string())])
    if not len(texts):
        raise InputError("`only` has no items; give at least one item ID, or None for all")
    return pc.unique(texts)


def _id_text(item: Any) -> str:
    """Empty for a missing value. Pandas turns whole numbers into floats if one is missing."""
    if isinstance(item, str):
        return item.strip()
    if item is None or item is pd.NA or item != item:
        return ""
    if isinstance(item, float | np.floating) and float(item).is_integer():
        if abs(np.spacing(item)) > 1:
            raise InputError(
                f"`only` has the ID {item} as a float too large to keep all its digits. "
                "Give IDs as text"
            )
        return str(int(item))
    return item.decode() if isinstance(item, bytes) else str(item)
