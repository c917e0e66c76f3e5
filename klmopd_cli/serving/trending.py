"""Lists for users who have no history for the model to read."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.features.histories import now
from klmopd_cli.features.item_statistics import TRENDING_RATE, ItemStatistics

SMALLEST_SHARE = 1e-30  # so that every score is finite, as JSON needs
BLOCK_ROWS = 100_000


class Trending:
    """The catalogue, by each item's share of the recent rows. The score is the log of that."""

    def __init__(self, item_ids: pa.Array, statistics: ItemStatistics) -> None:
        rate = statistics.rates[-1, :, TRENDING_RATE].astype(float)
        order = np.argsort(-rate, kind="stable")
        self._items = item_ids.take(order)
        self._scores = np.log(np.maximum(rate[order] / rate.sum(), SMALLEST_SHARE))
        self._available_from = statistics.content.available_from[order]

    def top(self, k: int, only: pa.Array | None) -> pd.DataFrame:
        """Rows of rank, item and score."""
        items, scores, allowed = self._items, self._scores, self._available_from <= now()
        if only is not None:
            allowed &= pc.is_in(items, value_set=only.cast(items.type)).to_numpy(False)
        best = np.flatnonzero(allowed)[:k]
        items, scores = items.take(best), scores[best]
        ranks = np.arange(1, len(items) + 1)
        return pd.DataFrame({"rank": ranks, "item": items.to_pandas(), "score": scores})


def with_shared_list(
    blocks: Iterator[pd.DataFrame], users: list[str], top: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    """`blocks`, with the list `top` for each of `users`. All stay in the order of their IDs."""

    def lists_of(some: list[str]) -> pd.DataFrame:
        return pd.DataFrame({"user": some}).merge(top, how="cross")

    done = 0
    for block in blocks:
        stop = bisect_left(users, block["user"].iloc[-1]) if len(block) else done
        if stop == done:
            yield block
            continue
        both = pd.concat([block, lists_of(users[done:stop])])
        yield both.sort_values("user", kind="stable", ignore_index=True)
        done = stop
    at_once = max(BLOCK_ROWS // max(len(top), 1), 1)
    for start in range(done, len(users), at_once):
        yield lists_of(users[start : start + at_once])
