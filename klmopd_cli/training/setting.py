"""The rows and helpers that every training stage of a seed works with."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from klmopd_cli.data.batches import Batcher
from klmopd_cli.data.histories import Histories
from klmopd_cli.data.ragged import pieces, run_heads
from klmopd_cli.data.shuffle import Shuffle, random_stream
from klmopd_cli.engine import processes, threads
from klmopd_cli.models.blueprint import Blueprint

SPLIT_FROM = 512  # queries; on fewer, two threads mostly wait for the interpreter


@dataclass(frozen=True)
class Setting:
    blueprint: Blueprint
    past: Histories  # the rows before the test window, and no others
    middle_start: int
    importance: np.ndarray  # [objective] sums to 1
    seed: int
    micro_batch: int

    @cached_property
    def batcher(self) -> Batcher:
        return self.blueprint.batcher(self.past)

    def rows(self, middle: bool) -> np.ndarray:
        """The rows with a history in the middle window, or in the pretraining window."""
        log = self.past.log
        return np.flatnonzero(
            (log.history_length > 0) & ((log.time >= self.middle_start) == middle)
        )

    @cached_property
    def middle_requests(self) -> np.ndarray:
        """The first row of each request of the middle window."""
        rows = self.rows(middle=True)
        return rows[run_heads(self.past.history_end(rows))]

    @cached_property
    def middle_lateness(self) -> np.ndarray:
        """For each of `rows(middle=True)`, the share of them that are earlier."""
        time = self.past.log.time[self.rows(middle=True)]
        return np.searchsorted(np.sort(time), time) / len(time)

    def shuffle(self, rows: np.ndarray, stage: str) -> Shuffle:
        heads = np.concatenate(
            [
                run_heads(self.batcher.segment_starts(self.past.history_end(block)))
                for block in pieces(rows, 1 << 20)
            ]
        )
        return Shuffle(heads, self.blueprint.spec.max_history, self.seed, stage)

    def start_step(self, stage: str, step: int) -> tuple[np.random.Generator, int]:
        """The step's random stream and its salt for hiding items. Seeds dropout as well."""
        stream = random_stream(self.seed, stage, step)
        salt = int(stream.integers(2**62))
        if self.blueprint.spec.dropout:
            torch.manual_seed(salt + processes.rank())
        return stream, salt

    def at_once(self, size: int) -> int:
        """How many micro-batches of a step of `size` queries to run side by side."""
        return threads.count(self.blueprint.device) if size >= SPLIT_FROM else 1

    def shares(self, size: int, at_once: int, cost: int = 1) -> Iterator[tuple[slice, float]]:
        """This process's micro-batches of `size` things, and whether each counts.

        A process with nothing to do must still take part, so it works on one that does not count.
        """
        for part in processes.share(size, max(self.micro_batch // cost, 1), at_once):
            yield (part, 1.0) if part.stop > part.start else (slice(0, 1), 0.0)
