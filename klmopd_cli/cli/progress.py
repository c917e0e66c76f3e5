"""Progress on stderr: bars on a terminal, and a line now and then in a job's log."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import perf_counter

from rich.progress import (
    BarColumn,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.progress import Progress as Bars
from rich.table import Column

from klmopd_cli.cli.output import say, stderr_console
from klmopd_cli.progress import Advance, Progress, Show
from klmopd_cli.text import printable

logger = logging.getLogger(__name__)

LINE_EVERY_SECONDS = 30
LABEL_WIDTH = 38


def terminal(quiet: bool) -> Progress:
    """Also sends the package's messages to stderr. Under `torchrun`, only the first process's."""
    is_silent = os.environ.get("RANK", "0") != "0" and os.environ.get("WORLD_SIZE", "1") != "1"
    package = logging.getLogger("klmopd_cli")
    package.handlers, package.propagate = [logging.NullHandler() if is_silent else _Say()], False
    package.setLevel(logging.WARNING if quiet else logging.INFO)
    return Progress() if is_silent else Terminal(quiet)


class _Say(logging.Handler):
    """Each warning once."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._warned:
            say(message)
        if record.levelno >= logging.WARNING:
            self._warned.add(message)


class Terminal(Progress):
    def __init__(self, quiet: bool) -> None:
        label = Column(width=LABEL_WIDTH, no_wrap=True)
        self._bars = Bars(
            TextColumn("{task.description}", markup=False, table_column=label),
            BarColumn(bar_width=24),  # a full line would wrap at the terminal's ^C, and stay
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=stderr_console(),
            refresh_per_second=4,
            speed_estimate_period=math.inf,  # a study's bar moves only now and then
            transient=True,
            redirect_stdout=False,
            disable=quiet or not stderr_console().is_interactive,
        )

    @contextmanager
    def study(self, seeds: int) -> Iterator[Advance]:
        with self._bar("the whole run", seeds) as task:
            self._bars.advance(task, 0)  # the time left is reckoned from the first advance
            yield lambda done: self._bars.advance(task, done)

    @contextmanager
    def stage(self, label: str) -> Iterator[Show]:
        last: tuple[float, int] | None = None

        def show(done: int, total: int) -> None:
            nonlocal last
            self._bars.update(task, completed=done, total=total)
            last = last or (perf_counter(), done)
            if self._bars.disable and (seconds := perf_counter() - last[0]) >= LINE_EVERY_SECONDS:
                left = timedelta(seconds=round(seconds / max(done - last[1], 1) * (total - done)))
                logger.info(f"{label}: {done / total:.0%}, {left} left")
                last = perf_counter(), done

        with self._bar(label, None) as task:
            yield show

    @contextmanager
    def _bar(self, label: str, total: int | None) -> Iterator[TaskID]:
        task = self._bars.add_task(printable(label), total=total)
        self._bars.start()
        try:
            yield task
        finally:
            self._bars.remove_task(task)
            if self._bars.live.is_started and not self._bars.tasks:
                self._bars.stop()
