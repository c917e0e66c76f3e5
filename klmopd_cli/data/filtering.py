"""Leaves out users and items with few rows, before the split."""

import numpy as np

from klmopd_cli.data.log import Log
from klmopd_cli.errors import InputError
from klmopd_cli.spec.data import DataSpec

FEW_ROWS, OUTSIDE_CORE = "user below data.min_user_count", "outside data.k_core"


def without_rare(log: Log, data: DataSpec) -> tuple[Log, dict[str, int]]:
    """Also the rows left out, by reason."""
    if data.min_user_count == data.k_core == 1:
        return log, {}
    counts = np.diff(log.offsets)
    rows = np.flatnonzero(np.repeat(counts >= data.min_user_count, counts))
    core = _core(log, rows, max(data.k_core, data.min_user_count), data.k_core)
    if not len(core):
        key = "k_core" if len(rows) else "min_user_count"
        raise InputError(
            f"data.{key}: {getattr(data, key)} leaves none of the {len(log):,} rows; lower it"
        )
    left_out = {FEW_ROWS: len(log) - len(rows), OUTSIDE_CORE: len(rows) - len(core)}
    is_kept = np.zeros(len(log), bool)
    is_kept[core] = True
    log = log.select(is_kept) if data.has_times else log.select(is_kept).timed_by_position()
    return log, {reason: count for reason, count in left_out.items() if count}


def _core(log: Log, rows: np.ndarray, per_user: int, per_item: int) -> np.ndarray:
    """The largest part of `rows` in which every user and every item has so many."""
    while True:
        user, item = log.user[rows], log.item[rows]
        stays = (np.bincount(user) >= per_user)[user] & (np.bincount(item) >= per_item)[item]
        if stays.all():
            return rows
        rows = rows[stays]
