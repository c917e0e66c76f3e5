"""What any system must do to be scored."""

from typing import Protocol

import numpy as np

from klmopd_cli.features.histories import Histories


class Ranker(Protocol):
    def top_k(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool
    ) -> np.ndarray:
        """`[request, k]` items, best first, as `Histories.item` numbers them; -1 past the last.

        A request may read its user's rows before its entry of `ends`, and no others. With
        `exclude_seen`, no item of those rows is listed.
        """
