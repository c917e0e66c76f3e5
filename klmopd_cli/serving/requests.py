"""What a caller gives a model to serve: users' histories, a list length and the items allowed."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.log import Log
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.log_reader import read_histories, read_log
from klmopd_cli.ingest.values import ids_of
from klmopd_cli.spec.experiment import Spec

MAX_K = 100_000


class Users(NamedTuple):
    log: Log  # empty if no user has a usable row
    left_out: dict[str, int]  # rows, by reason
    without_history: list[str]  # the users who are not in `log`, in the order of their IDs

    @property
    def total(self) -> int:
        return len(self.without_history) + len(self.log.user_ids)


def read_users(histories: "str | os.PathLike[str] | pd.DataFrame | None", spec: Spec) -> Users:
    """Without `histories`, those of the spec's own log."""
    read: Callable[..., tuple[Log, dict[str, int]]]
    read = read_log if histories is None else partial(read_histories, histories)
    seen: list[pa.Array] = []
    log, left_out = read(spec.data, spec.objectives, seen)
    everyone = pa.concat_arrays(seen).unique()
    if len(everyone) == len(log.user_ids):
        return Users(log, left_out, [])
    others = everyone.filter(pc.invert(pc.is_in(everyone, value_set=log.user_ids)))
    return Users(log, left_out, others.sort().to_pylist())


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
    texts = ids_of((text for text in map(_id_text, only) if text), "`only`")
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
