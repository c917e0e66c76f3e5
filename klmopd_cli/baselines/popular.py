"""The items with the most rows."""

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.history import FromHistory


def fit(rows: TrainingRows) -> FromHistory:
    return FromHistory(rows, order=None)
