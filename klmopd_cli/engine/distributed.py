"""The processes that `torchrun` started. Without it there is one, and nothing here communicates."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module

import torch
import torch.distributed as dist
from torch import Tensor

from klmopd_cli.errors import InputError

_alone = False


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal():
        raise InputError(f"the environment variable {variable} is {text!r}, not a whole number")
    return int(text)


def local_rank() -> int:
    return _number("LOCAL_RANK", 0)


def local_world_size() -> int:
    """The processes on this machine."""
    return _number("LOCAL_WORLD_SIZE", 1)


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def world_size() -> int:
    return dist.get_world_size() if _joined() else 1


def _joined() -> bool:
    return not _alone and dist.is_available() and dist.is_initialized()


def join(device: torch.device) -> None:
    expected = _number("WORLD_SIZE", 1)
    if expected <= 1 or _joined():
        return
    missing = [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if not os.environ.get(name)]
    if missing:
        raise InputError(
            f"WORLD_SIZE is {expected}, but {missing[0]} is not set. Start the processes with "
            "torchrun, or unset WORLD_SIZE"
        )
    if _number("RANK", 0) >= expected:
        raise InputError(f"RANK must be below WORLD_SIZE, which is {expected}")
    import_module("torch._dynamo")  # imported later, it would hold on to the group for good
    # The others wait while the first reads and tokenizes. A dead process is noticed by its
    # closed connection and by `torchrun`, not by this limit.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=timedelta(days=1))


def leave() -> None:
    if _joined():
        # While anything holds the group its threads live on, and can abort the process at exit.
        gc.collect()
        dist.destroy_process_group()


def all_reduce(tensor: Tensor) -> Tensor:
    """The sum over processes, in place."""
    if _joined():
        dist.all_reduce(tensor)
    return tensor


def broadcast_flag(flag: bool) -> bool:
    """The first process's value, where each might otherwise read its own clock or disk."""
    if not _joined():
        return flag
    return bool(all_reduce(torch.tensor(int(flag and rank() == 0))))


def barrier() -> None:
    all_reduce(torch.zeros(()))


@contextmanager
def alone() -> Iterator[None]:
    """Work that one process does as if there were no others."""
    global _alone
    before, _alone = _alone, True
    try:
        yield
    finally:
        _alone = before


def share(size: int, most: int) -> list[slice]:
    """This process's part of `size` things, in runs of at most `most`.

    Every process gets as many runs, so some may be empty.
    """
    each = max(-(-size // (most * world_size())), 1)
    parts = each * world_size()
    mine = range(rank() * each, (rank() + 1) * each)
    return [slice(size * part // parts, size * (part + 1) // parts) for part in mine]
