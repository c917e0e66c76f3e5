"""From when an item may be listed. An item with training rows always may."""

import numpy as np
import pyarrow as pa

from klmopd_cli.data.items import ALWAYS, ItemTable


def launch_times(table: ItemTable | None, catalogue: pa.Array, has_rows: np.ndarray) -> np.ndarray:
    """`[item]`: the `available_from` of each item of the catalogue."""
    if table is None:
        return np.full(len(catalogue), ALWAYS)
    return np.where(has_rows, ALWAYS, table.launch_times(catalogue))


def is_available(available_from: np.ndarray, item: np.ndarray, time: np.ndarray) -> np.ndarray:
    """For each pair of an item and a time. An item outside the catalogue has no launch."""
    return (item >= len(available_from)) | (available_from.take(item, mode="clip") <= time)
