"""What a baseline may learn from, and how one is found by its name."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module

import numpy as np

from klmopd_cli.evaluation.ranker import Ranker
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_statistics import ItemStatistics


@dataclass(frozen=True)
class TrainingRows:
    """All that the arms may read, and no more."""

    past: Histories  # the rows before the test window
    role: np.ndarray  # [row] a `Role`
    statistics: ItemStatistics
    importance: np.ndarray  # [objective] sums to 1
    cutoff: int  # of the primary metric, for choosing settings
    exclude_seen: bool  # as in scoring
    seed: int  # 0 for a baseline that does not depend on it

    @cached_property
    def counts(self) -> np.ndarray:
        """Rows by item, numbered as in `past.item`."""
        return np.bincount(self.past.item, minlength=self.past.item_span)

    @cached_property
    def most_counted(self) -> np.ndarray:
        """The catalogue's items that have rows. Ties keep the catalogue's order."""
        counts = self.past.item_counts
        return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]


def fit_baseline(name: str, rows: TrainingRows) -> Ranker:
    return import_module(f"klmopd_cli.baselines.{name.replace('-', '_')}").fit(rows)
