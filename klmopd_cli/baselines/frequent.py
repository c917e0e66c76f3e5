"""The user's own items, the most frequent first."""

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.history import FromHistory


def fit(rows: TrainingRows) -> FromHistory:
    return FromHistory(rows, order="frequency")
