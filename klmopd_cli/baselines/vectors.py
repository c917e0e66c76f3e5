"""What `als` and `sasrec` share: lists by dot product, and the rows held out to tune on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.requests import Sample, chunks, lists_of
from klmopd_cli.data.ragged import spread
from klmopd_cli.data.randomness import hash_to_unit
from klmopd_cli.data.split import Role
from klmopd_cli.features.histories import Histories

MAX_ITEMS = 100_000  # only the most counted get a vector, since every request scores them all
HELD_OUT_SHARE = 0.3  # of the middle window: its newest rows, or under leave-one-out, its users
HELD_OUT_REQUESTS = 4_000
CHUNK_SCALE = 8  # a score takes about this many times less memory than a candidate


class Vocabulary:
    """The items that get a vector, the most counted first. Without rows it would stay random."""

    def __init__(self, rows: TrainingRows) -> None:
        self.items = rows.most_counted[:MAX_ITEMS]
        self._place = np.full(len(rows.past.item_index) + 1, -1)
        self._place[self.items] = np.arange(len(self.items))

    def __len__(self) -> int:
        return len(self.items)

    def find(self, item: np.ndarray) -> np.ndarray:
        """Each item's place, or -1."""
        return self._place.take(item, mode="clip")


@dataclass(frozen=True)
class ByDotProduct:
    vocabulary: Vocabulary
    item_vectors: np.ndarray  # [item, width]
    encode: Callable[[Histories, np.ndarray], np.ndarray]  # requests' ends to [request, width]

    def top_k(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool
    ) -> np.ndarray:
        pieces = chunks(histories, ends, len(self.vocabulary) // CHUNK_SCALE + k)
        with threadpool_limits(1):  # more threads could round the sums in another way
            return np.concatenate(
                [self._lists(histories, each, k, exclude_seen) for each in pieces]
            )

    def _lists(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool
    ) -> np.ndarray:
        scores = self.encode(histories, ends) @ self.item_vectors.T  # [request, item]
        if exclude_seen:
            starts = histories.user_start(ends - 1)
            request, row = spread(starts, ends - starts)
            place = self.vocabulary.find(histories.item[row])
            scores[request[place >= 0], place[place >= 0]] = -np.inf
        last = max(scores.shape[1] - k, 0)
        least = np.partition(scores, last)[:, last, None]
        request, place = np.nonzero((scores >= least) & np.isfinite(scores))
        order = np.lexsort([-scores[request, place], request])  # ties go to the more counted item
        return lists_of(request[order], self.vocabulary.items[place[order]], len(ends), k)


def held_out(rows: TrainingRows) -> tuple[np.ndarray, Sample]:
    """A mask of the rows to train on while choosing settings, and later requests to choose by."""
    log, is_middle = rows.past.log, rows.role == Role.FINE_TUNING
    if rows.statistics.by_user:  # a user's middle rows are their newest, whatever their time
        lot = hash_to_unit(np.arange(len(log.user_ids)), 2)
        is_held_out = is_middle & (lot < HELD_OUT_SHARE)[log.user]
    else:
        since = np.quantile(log.time[is_middle], 1 - HELD_OUT_SHARE, method="lower")
        is_held_out = log.time >= since
    return ~is_held_out, Sample.of(rows, HELD_OUT_REQUESTS, is_held_out)
