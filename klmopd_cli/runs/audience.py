"""Whom a run tells about its progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Show = Callable[[int, int], None]


class Audience:
    """This one does not listen. The command line has one that does."""

    def note(self, message: str) -> None:
        """Routine news."""

    def warn(self, message: str) -> None:
        """News that `--quiet` does not hide, such as results moving to another name."""

    @contextmanager
    def study(self, work: int) -> Iterator[Callable[[float], None]]:
        """Around all stages of a run. It is told of each further piece of `work` that is done."""
        yield lambda done: None

    @contextmanager
    def stage(self, label: str) -> Iterator[Show]:
        yield lambda done, total: None
