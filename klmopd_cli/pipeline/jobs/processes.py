"""Runs seeds side by side, each in a process of its own, behind one progress display."""

import logging
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, wait
from time import perf_counter
from typing import Any

import torch

from klmopd_cli.engine.devices import keep_freed_memory
from klmopd_cli.errors import RunError
from klmopd_cli.progress import Advance, Progress, Show

logger = logging.getLogger(__name__)

SHOW_EVERY_SECONDS = 0.2


SeedWork = Callable[[int, torch.device, Progress, Advance], None]


def run_side_by_side(
    prepare: Callable[[], SeedWork],
    seeds: Sequence[int],
    devices: Sequence[torch.device],
    progress: Progress,
    advance: Advance,
) -> None:
    """One process for each of `devices`. `prepare` runs while they start, and they get its result.

    When one fails, or this process is stopped, all are killed. That loses at most the work since
    their last checkpoints.
    """
    waiting = list(seeds)
    with ExitStack() as stack:
        jobs = [stack.enter_context(_Job(device, progress)) for device in devices]
        work = prepare()
        for job in jobs:
            job.send(work)
            job.send(waiting.pop(0))
        busy = {job.connection: job for job in jobs}
        while busy:
            for connection in wait(list(busy)):
                job = busy[connection]  # type: ignore[index]
                if not job.relay(advance):
                    continue
                if waiting:
                    job.send(waiting.pop(0))
                else:
                    busy.pop(job.connection).close()


class _Job(ExitStack):
    """The parent's side of one process."""

    def __init__(self, device: torch.device, progress: Progress) -> None:
        super().__init__()
        self._progress, self._stage = progress, self.enter_context(ExitStack())
        # A fork would inherit neither CUDA nor the threads in a usable state.
        spawn = multiprocessing.get_context("spawn")
        self.connection, theirs = spawn.Pipe()
        process = spawn.Process(target=_serve, args=(theirs, device), daemon=True)
        # Ctrl-C reaches every process. A child inherits this, and leaves the answer to us.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        theirs.close()
        self.callback(process.join)
        self.callback(process.kill)

    def send(self, message: Any) -> None:
        with _while_alive():
            self.connection.send(message)

    def relay(self, advance: Advance) -> bool:
        """Passes on one message. Returns whether the seed is finished."""
        with _while_alive():
            message = self.connection.recv()
        match message:
            case ("log", level, text):
                logger.log(level, text)
            case ("advance", work):
                advance(work)
            case ("begin stage", label):
                self._show = self._stage.enter_context(self._progress.stage(label))
            case ("show", done, total):
                self._show(done, total)
            case ("end stage",):
                self._stage.close()
            case ("failed", error):
                raise error
        return message == ("finished",)


@contextmanager
def _while_alive() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise RunError(
            "the process of a seed was killed, perhaps for lack of memory. Finished work is "
            "stored; run the same command again, with a lower --jobs"
        ) from None


class _Relay(Progress, logging.Handler):
    """The child's side."""

    def __init__(self, connection: Connection) -> None:
        logging.Handler.__init__(self)
        self._connection = connection

    def send(self, *message: Any) -> None:
        self._connection.send(message)

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", record.levelno, record.getMessage())

    @contextmanager
    def stage(self, label: str) -> Iterator[Show]:
        shown = 0.0

        def show(done: int, total: int) -> None:
            nonlocal shown
            if perf_counter() - shown >= SHOW_EVERY_SECONDS:
                shown = perf_counter()
                self.send("show", done, total)

        self.send("begin stage", label)
        yield show
        self.send("end stage")


def _serve(connection: Connection, device: torch.device) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    keep_freed_memory()
    relay, package = _Relay(connection), logging.getLogger("klmopd_cli")
    package.addHandler(relay)
    package.setLevel(logging.INFO)
    try:
        work = connection.recv()
        while True:
            work(connection.recv(), device, relay, lambda done: relay.send("advance", done))
            relay.send("finished")
    except (EOFError, ConnectionError):
        return  # the parent has gone
    except Exception as error:
        error.add_note(traceback.format_exc())  # a traceback does not travel with its error
        relay.send("failed", error)


def _end_with_parent() -> None:
    """An orphan would keep its stage's lock from the command that carries on."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
