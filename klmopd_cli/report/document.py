"""What a report is made of, before it is rendered for a terminal, a paper or a page."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from klmopd_cli.text import printable

GAP = 2  # characters between columns
LABEL_WIDTH = 32  # a longer name wraps


class Best(str):
    """A cell that holds its column's best value."""


@dataclass(frozen=True)
class Heading:
    title: str
    context: str


@dataclass(frozen=True)
class Verdict:
    text: str
    # `gain` and `loss` are detectable differences; `caution` calls for a look, but is no finding.
    outcome: Literal["gain", "loss", "caution", "open"] = "open"


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    groups: list[list[list[str]]]  # [group, row, column], with a rule between groups
    caption: str = ""
    labels: int = 1  # how many leading columns name the row
    widest: int = LABEL_WIDTH  # a longer cell wraps
    key: str = ""  # for LaTeX's \label

    def widths(self) -> list[int]:
        rows = [row for group in self.groups for row in group]
        cells = [[*name.split(), *(row[i] for row in rows)] for i, name in enumerate(self.header)]
        return [min(self.widest, max(len(printable(c)) for c in column)) for column in cells]

    def split(self, limit: int) -> Iterator["TextTable"]:
        """The table in parts of at most `limit` characters across, each with the label columns."""
        widths, labels = self.widths(), list(range(self.labels))
        parts = [labels.copy()]
        for column in range(self.labels, len(widths)):
            needed = sum(widths[i] + GAP for i in parts[-1]) + widths[column]
            if needed > limit and parts[-1] != labels:
                parts.append(labels.copy())
            parts[-1].append(column)
        for part in parts:
            yield replace(
                self,
                title=self.title if part is parts[0] else f"{self.title}, continued",
                header=[self.header[i] for i in part],
                groups=[[[row[i] for i in part] for row in group] for group in self.groups],
                caption=self.caption if part is parts[-1] else "",
                key=self.key if part is parts[0] else "",
            )


Block = Heading | TextTable | Verdict | str


def decimals(level: float) -> int:
    """Enough to give a score at least three significant digits."""
    return min(8, max(4, 2 - math.floor(math.log10(level)))) if level > 0 else 4


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
