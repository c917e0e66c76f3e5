"""The user's own items, the newest first."""

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.history import FromHistory


def fit(rows: TrainingRows) -> FromHistory:
    return FromHistory(rows, order="recency")
