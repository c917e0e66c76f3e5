"""The same list for everyone: the items with the most rows."""

import numpy as np

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.features.histories import Histories


class Popular:
    def __init__(self, rows: TrainingRows) -> None:
        # Items are numbered in the order of their IDs, so a stable sort breaks ties by ID.
        self.items = np.argsort(-rows.counts[: len(rows.past.item_index)], kind="stable")

    def top_k(self, histories: Histories, ends: np.ndarray, k: int) -> np.ndarray:
        top = np.full(k, -1)
        top[: len(self.items)] = self.items[:k]
        return np.broadcast_to(top, (len(ends), k))


fit = Popular
