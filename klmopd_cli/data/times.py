"""A log's times are microseconds since 1970, in UTC."""

from datetime import UTC, datetime, timedelta

import numpy as np

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = 1_000_000


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def time_text(time: int) -> str:
    return str(np.datetime64(int(time) // SECOND, "s")).replace("T", " ")
