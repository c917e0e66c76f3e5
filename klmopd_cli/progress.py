"""Where a run shows how far it is. Its messages go to `logging`: routine ones at level INFO."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Show = Callable[[int, int], None]  # done, and total
Advance = Callable[[float], None]


class Progress:
    """This one shows nothing. The command line has one that does."""

    @contextmanager
    def study(self, seeds: int) -> Iterator[Advance]:
        """Around all stages of a run. It is told of each further share of a seed that is done."""
        yield lambda share: None

    @contextmanager
    def stage(self, label: str) -> Iterator[Show]:
        yield lambda done, total: None
