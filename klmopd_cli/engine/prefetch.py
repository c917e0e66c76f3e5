"""Runs a function on a series of batches, which workers build ahead of it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import TypeVar

import torch

from klmopd_cli.engine import threads
from klmopd_cli.engine.graphs import Graphs
from klmopd_cli.engine.transfer import Packed, pack, unpack
from klmopd_cli.engine.workers import forked

MAX_THREADS = 4  # more would only wait for the interpreter
MAX_PROCESSES = 12  # enough to keep a small model's GPU busy
FORK_FROM_SECONDS = 1.5  # of building batches; with less, forking takes longer than it saves

B = TypeVar("B")
R = TypeVar("R")


def in_turn(
    compute: Callable[[B], R],
    batch_of: Callable[[int], B],
    indices: Sequence[int],
    device: torch.device,
    capture: bool = True,
) -> Iterator[R]:
    """`compute(batch_of(index))` for each index. `compute` runs only when its result is asked for.

    A batch is nested tuples of tensors on the host. With `capture`, `compute` must suit `Graphs`.
    """
    if device.type == "cpu":
        workers = min(threads.cores(), MAX_THREADS)
        batches = (
            threads.ahead(batch_of, indices, workers) if workers > 1 else map(batch_of, indices)
        )
        return map(compute, batches)
    packed = _packed_ahead(batch_of, indices, device)
    if device.type == "cuda" and capture:
        return map(Graphs(compute), packed)
    return (compute(unpack(layout, buffer.to(device))) for layout, buffer in packed)


def in_any_order(
    compute: Callable[[B], R],
    batch_of: Callable[[int], B],
    indices: Sequence[int],
    device: torch.device,
) -> Iterator[R]:
    """As `in_turn`, for batches that do not depend on each other: each CPU core takes its own."""
    if device.type == "cpu":
        return threads.side_by_side(lambda index: compute(batch_of(index)), indices)
    return in_turn(compute, batch_of, indices, device)


def _packed_ahead(
    batch_of: Callable[[int], B], indices: Sequence[int], device: torch.device
) -> Iterator[Packed]:
    if not indices:
        return
    is_cuda, cores = device.type == "cuda", threads.cores()
    started, first = perf_counter(), pack(batch_of(indices[0]))
    seconds_left = (perf_counter() - started) * (len(indices) - 1)
    with ExitStack() as stack:
        workers, elsewhere = min(cores, MAX_THREADS), None
        if is_cuda and sys.platform == "linux" and cores > 2 and seconds_left > FORK_FROM_SECONDS:
            workers = min(cores - 1, MAX_PROCESSES)
            elsewhere = stack.enter_context(forked(lambda i: pack(batch_of(i)), workers, True))

        def packed(index: int) -> Packed:
            if is_cuda:
                torch.cuda.set_device(device)  # or pinning would start up the first GPU too
            return elsewhere(index) if elsewhere else pack(batch_of(index), is_cuda)

        yield first
        yield from threads.ahead(packed, indices[1:], workers)
