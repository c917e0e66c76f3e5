"""The rows and helpers that every training stage of a seed works with."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from klmopd_cli.batching.batcher import Batcher
from klmopd_cli.batching.sampler import EpochSampler
from klmopd_cli.data.ragged import count_lower, pieces, run_heads
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.split import Role
from klmopd_cli.engine import distributed
from klmopd_cli.features.histories import Histories
from klmopd_cli.models import sizes
from klmopd_cli.models.factory import ModelFactory

# Queries in a small model's micro-batch on a CPU, however many cores there are. With half as
# many, a third of the time goes to the interpreter, which the threads share.
QUERIES_PER_CORE = 512


class MicroBatch(NamedTuple):
    span: slice  # of the step's rows or requests
    weight: float  # 0 for the filler of a process that has nothing to do but must take part


@dataclass(frozen=True)
class TrainContext:
    factory: ModelFactory
    past: Histories  # the rows before the test window, and no others
    role: np.ndarray  # [row]
    importance: np.ndarray  # [objective] sums to 1
    seed: int
    max_queries: int  # whose activations may be in memory at once

    @property
    def device(self) -> torch.device:
        return self.factory.device

    @cached_property
    def batcher(self) -> Batcher:
        return self.factory.batcher(self.past)

    @cached_property
    def side_by_side(self) -> bool:
        """Does each core take a micro-batch of its own?"""
        factory = self.factory
        return self.device.type == "cpu" and sizes.trains_side_by_side(factory.spec, factory.dims)

    @property
    def micro_batch_size(self) -> int:
        return min(self.max_queries, QUERIES_PER_CORE) if self.side_by_side else self.max_queries

    def micro_batches(self, size: int, queries_each: int = 1) -> list[MicroBatch]:
        """This process's part of a step of `size` rows or requests."""
        spans = distributed.share(size, max(self.micro_batch_size // queries_each, 1))
        filler = MicroBatch(slice(0, 1), 0.0)
        return [MicroBatch(span, 1.0) if span.stop > span.start else filler for span in spans]

    def rows(self, role: Role) -> np.ndarray:
        """Those of this role that have a history."""
        return np.flatnonzero((self.past.log.history_length > 0) & (self.role == role))

    @cached_property
    def middle_requests(self) -> np.ndarray:
        """The first row of each request of the middle window."""
        rows = self.rows(Role.FINE_TUNING)
        return rows[run_heads(self.past.history_end(rows))]

    @cached_property
    def middle_lateness(self) -> np.ndarray:
        """For each of `rows(Role.FINE_TUNING)`, the share of them that are earlier."""
        time = self.past.log.time[self.rows(Role.FINE_TUNING)]
        if self.factory.statistics.by_user:  # under leave-one-out, each is its user's newest
            return np.zeros(len(time))
        return count_lower(time) / len(time)

    def sampler(self, rows: np.ndarray, stage: str) -> EpochSampler:
        heads = np.concatenate(
            [
                run_heads(self.batcher.segment_starts(self.past.history_end(block)))
                for block in pieces(rows, 1 << 20)
            ]
        )
        return EpochSampler(heads, self.factory.spec.max_history, self.seed, stage)

    def step_randomness(self, stage: str, step: int) -> tuple[np.random.Generator, int]:
        """The step's random stream, and its seed for masking items and for dropout."""
        stream = random_stream(self.seed, stage, step)
        return stream, int(stream.integers(2**62))
