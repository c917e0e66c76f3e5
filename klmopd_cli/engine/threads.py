"""Spreads work over a CPU's cores without changing its result.

A small model's operations are too short to share between cores, and sharing one changes how its
sums are rounded. So each task runs on one core, tasks run side by side, and their results are
taken in order. How many cores there are then decides the speed and nothing else.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

FEW_ROUNDS = 3  # with fewer tasks for each core, a last round that leaves cores idle costs much

T = TypeVar("T")
R = TypeVar("R")


class _State(threading.local):
    cores: int | None = None  # PyTorch's thread count, unless set
    depth = 0  # of tasks within tasks
    in_turn = False


_state = _State()


def cores() -> int:
    return _state.cores or torch.get_num_threads()


@contextmanager
def one_core_per_task(count: int) -> Iterator[None]:
    """Around a run that may use `count` cores."""
    torch.set_flush_denormal(True)  # tiny probabilities would take the CPU's slow path
    try:
        with _settings(count, in_turn=False, threads_per_operation=1), threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def tasks_in_turn() -> Iterator[None]:
    """`side_by_side` takes its tasks in turn, and each operation has all the cores."""
    with _settings(cores(), in_turn=True, threads_per_operation=cores()):
        yield


def side_by_side(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, on all cores. The tasks must not share a source of random numbers."""
    if _state.in_turn or cores() == 1 or len(items) == 1:
        return map(function, items)
    workers = cores()
    if workers < len(items) < FEW_ROUNDS * workers:
        workers += len(items) % workers  # five tasks end sooner on two cores as three and two
    # A task that waited for others in its own pool could wait for ever.
    return _in_order(_pool(f"depth {_state.depth}", workers), function, items, workers)


def ahead(function: Callable[[T], R], items: Sequence[T], workers: int) -> Iterator[R]:
    """`map`, with the next results being made while the caller works on this one."""
    return _in_order(_pool("ahead", workers), function, items, workers)


def _in_order(
    pool: ThreadPoolExecutor, function: Callable[[T], R], items: Sequence[T], workers: int
) -> Generator[R, None, None]:
    inherited, with_gradients = (cores(), _state.depth + 1), torch.is_grad_enabled()

    def task(item: T) -> R:
        _state.cores, _state.depth = inherited
        with torch.set_grad_enabled(with_gradients):  # each thread has its own mode
            return function(item)

    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(task, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


@cache
def _pool(name: str, workers: int) -> ThreadPoolExecutor:
    def prepare() -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # as in the main thread, or results would differ

    return ThreadPoolExecutor(workers, name, prepare)


@contextmanager
def _settings(count: int, in_turn: bool, threads_per_operation: int) -> Iterator[None]:
    before, threads_before = (_state.cores, _state.in_turn), torch.get_num_threads()
    _state.cores, _state.in_turn = count, in_turn
    torch.set_num_threads(threads_per_operation)
    try:
        yield
    finally:
        _state.cores, _state.in_turn = before
        torch.set_num_threads(threads_before)
