"""Which rows a training step takes. It depends on the seed, the stage and the step alone."""

import threading
from functools import lru_cache

import numpy as np

from klmopd_cli.data.ragged import spread
from klmopd_cli.data.randomness import random_stream


class EpochSampler:
    """Goes through the rows in a new order each epoch. Several threads may ask at once.

    `heads` marks where each run of rows begins that shares a pass of the encoder. Runs stay
    together, in pieces of at most `longest_run`.
    """

    def __init__(self, heads: np.ndarray, longest_run: int, seed: int, stage: str) -> None:
        starts = np.flatnonzero(heads)
        pieces_in_run = -(-np.diff(starts, append=len(heads)) // longest_run)
        run, piece = spread(np.zeros_like(starts), pieces_in_run)
        self._starts = starts[run] + piece * longest_run
        self._lengths = lengths = np.diff(self._starts, append=len(heads))
        self._size, self._lock = len(heads), threading.Lock()

        @lru_cache(maxsize=2)  # threads can be on both sides of an epoch's end
        def shuffled(epoch: int) -> tuple[np.ndarray, np.ndarray]:
            """The order of the runs, and how many rows come before each."""
            order = random_stream(seed, f"{stage}/order", epoch).permutation(len(lengths))
            return order, np.concatenate([[0], np.cumsum(lengths[order])])

        self._shuffled = shuffled

    def take(self, step: int, count: int) -> np.ndarray:
        """The indices of the step's `count` rows, ascending."""
        taken, position = [], step * count
        while count:
            epoch, offset = divmod(position, self._size)
            taken.append(self._slice(epoch, offset, min(offset + count, self._size)))
            position, count = position + len(taken[-1]), count - len(taken[-1])
        return np.sort(np.concatenate(taken))

    def _slice(self, epoch: int, start: int, stop: int) -> np.ndarray:
        with self._lock:
            order, rows_before = self._shuffled(epoch)
        first = int(np.searchsorted(rows_before, start, side="right")) - 1
        runs = order[first : np.searchsorted(rows_before, stop)]
        skip = start - rows_before[first]
        return spread(self._starts[runs], self._lengths[runs])[1][skip : skip + stop - start]
