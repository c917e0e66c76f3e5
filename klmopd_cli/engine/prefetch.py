"""Runs a function on a series of batches, which worker threads build ahead of it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from klmopd_cli.engine import threads
from klmopd_cli.engine.graphs import Graphs
from klmopd_cli.engine.transfer import Packed, pack, unpack

MAX_WORKERS = 8  # more would mostly wait for the interpreter

B = TypeVar("B")
R = TypeVar("R")
Warn = Callable[[str], None]


def in_turn(
    compute: Callable[[B], R],
    batch_of: Callable[[int], B],
    indices: Sequence[int],
    device: torch.device,
    warn: Warn,
    capture: bool = True,
) -> Iterator[R]:
    """`compute(batch_of(index))` for each index. `compute` runs only when its result is asked for.

    A batch is nested tuples of tensors on the host. With `capture`, `compute` must suit `Graphs`.
    """
    workers, is_cuda = min(threads.cores(), MAX_WORKERS), device.type == "cuda"
    if device.type == "cpu":
        if workers == 1:
            return map(compute, map(batch_of, indices))
        return map(compute, threads.ahead(batch_of, indices, workers))

    def packed(index: int) -> Packed:
        if is_cuda:
            torch.cuda.set_device(device)  # or pinning would start up the first GPU too
        return pack(batch_of(index), pinned=is_cuda)

    def eagerly(batch: Packed) -> Any:
        return compute(unpack(batch.layout, batch.buffer.to(device)))

    run = Graphs(compute, warn) if is_cuda and capture else eagerly
    return map(run, threads.ahead(packed, indices, workers))


def in_any_order(
    compute: Callable[[B], R],
    batch_of: Callable[[int], B],
    indices: Sequence[int],
    device: torch.device,
    warn: Warn,
) -> Iterator[R]:
    """As `in_turn`, for batches that do not depend on each other: each CPU core takes its own."""
    if device.type == "cpu":
        return threads.side_by_side(lambda index: compute(batch_of(index)), indices)
    return in_turn(compute, batch_of, indices, device, warn)
