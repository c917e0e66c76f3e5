"""Progress on stderr: bars on a terminal, and a line now and then in a job's log."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import perf_counter

from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Column

from klmopd_cli.cli.output import say, stderr_console
from klmopd_cli.runs.audience import Audience, Show
from klmopd_cli.text import printable

LINE_EVERY_SECONDS = 30
LABEL_WIDTH = 38


class Terminal(Audience):
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._warned: set[str] = set()
        label = Column(width=LABEL_WIDTH, no_wrap=True)
        self._bars = Progress(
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

    def note(self, message: str) -> None:
        if not self._quiet:
            say(message)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            say(message)

    @contextmanager
    def study(self, work: int) -> Iterator[Callable[[float], None]]:
        with self._bar("the whole run", work) as task:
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
                self.note(f"{label}: {done / total:.0%}, {left} left")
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
