"""Builds batches in forked processes.

Threads that build batches share one interpreter, and four of them already queue for it. That is
enough for a CPU, but a GPU takes a small model's steps three times as fast. Batches come back
through sockets, since containers often have too little shared memory for PyTorch's `DataLoader`.
"""

import gc
import os
import signal
import socket
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import NoReturn

import torch

from klmopd_cli.engine.transfer import Packed, new_buffer


class _Channel:
    """One end of a socket. Small messages go through `messages`, and buffers go as they are."""

    def __init__(self, end: socket.socket) -> None:
        self.bytes, self.messages = end, Connection(os.dup(end.fileno()))

    def close(self) -> None:
        self.bytes.close()
        self.messages.close()


@contextmanager
def forked(
    build: Callable[[int], Packed], count: int, pinned: bool
) -> Iterator[Callable[[int], Packed]]:
    """Gives a function like `build`, which `count` threads can call without holding each other up.

    `build` must not touch the GPU.
    """
    channels: dict[int, _Channel] = {}  # by process ID
    idle: SimpleQueue[_Channel] = SimpleQueue()

    def build_elsewhere(index: int) -> Packed:
        channel = idle.get()
        try:
            return _fetch(channel, index, pinned)
        except (EOFError, OSError):
            # The worker was killed, or `build` failed. Here it either works or says why not.
            return build(index)
        finally:
            idle.put(channel)

    try:
        for _ in range(count):
            ours, theirs = map(_Channel, socket.socketpair())
            with warnings.catch_warnings(action="ignore"):  # about threads, whose locks it avoids
                process = os.fork()
            if process == 0:
                _serve(build, theirs, [ours, *channels.values()])
            theirs.close()
            channels[process] = ours
            idle.put(ours)
        yield build_elsewhere
    finally:
        for process in channels:
            os.kill(process, signal.SIGKILL)
        for process in channels:
            os.waitpid(process, 0)
        for _ in channels:
            idle.get().close()  # once no thread is reading from it


def _fetch(channel: _Channel, index: int, pinned: bool) -> Packed:
    channel.messages.send(index)
    layout, size = channel.messages.recv()
    buffer = new_buffer(size, pinned)
    unfilled = buffer.numpy().data
    while unfilled:
        received = channel.bytes.recv_into(unfilled, 0, socket.MSG_WAITALL)
        if not received:
            raise EOFError
        unfilled = unfilled[received:]
    return Packed(layout, buffer)


def _serve(build: Callable[[int], Packed], channel: _Channel, others: list[_Channel]) -> NoReturn:
    """Until its socket closes, which it also does when the parent is killed."""
    try:
        gc.freeze()  # a child must not free what the parent holds on the GPU
        torch.set_num_threads(1)  # the parent's other threads do not exist here
        for other in others:
            other.close()
        while True:
            layout, buffer = build(channel.messages.recv())
            channel.messages.send((layout, len(buffer)))
            channel.bytes.sendall(buffer.numpy().data)
    finally:
        os._exit(0)
