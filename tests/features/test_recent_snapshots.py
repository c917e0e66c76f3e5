import numpy as np
import pytest

from klmopd_cli.features.counting import measure_items
from tests.tiny import shop


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_rows_from_some_time_on_read_the_same_without_the_earlier_snapshots(share):
    past = shop().context.past
    since = int(np.quantile(past.log.time, share, method="lower"))
    rows = np.flatnonzero(past.log.time >= since)
    whole, recent = shop().factory.statistics, measure_items(past, True, since=since)
    theirs, ours = whole.snapshot_for(past, rows), recent.snapshot_for(past, rows)
    assert ours.min() == 0
    for name in ("rates", "neighbours", "affinity", "item_features"):
        assert np.array_equal(getattr(whole, name)[theirs], getattr(recent, name)[ours])
