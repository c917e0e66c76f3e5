"""A report for the terminal. Every string becomes `Text`, so rich reads no markup in it."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, JustifyMethod, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from klmopd_cli.report.analysis.experiment import Experiment
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.summary import summary_blocks
from klmopd_cli.report.document import Best, Block, Heading, TextTable, Verdict
from klmopd_cli.text import printable

STYLES = {"gain": "bold green", "loss": "bold red", "caution": "bold yellow", "open": "bold"}


def summary(experiment: Experiment) -> RenderableType:
    return Screen(summary_blocks(View(experiment)))


@dataclass(frozen=True)
class Screen:
    """Laid out when it is printed, since only then is the width known."""

    blocks: list[Block]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for i, block in enumerate(self.blocks):
            runs_on = isinstance(block, Verdict | str) and type(block) is type(self.blocks[i - 1])
            if i and not runs_on:
                yield Text()
            yield from _render(block, console, options.max_width)


def _render(block: Block, console: Console, width: int) -> Iterator[RenderableType]:
    match block:
        case Heading():
            yield _text(block.title, "bold underline")
            yield _text(block.context)
        case TextTable():
            for number, part in enumerate(block.split(width)):
                yield Text("\n" if number else "") + _text(part.title, "bold")
                yield _table(part)
            if block.caption:
                yield _text(block.caption, "dim")
        case Verdict():
            yield from _hanging(_text(block.text, STYLES[block.outcome]), console, width)
        case str():
            yield from _hanging(_text(block, "yellow"), console, width)


def _hanging(text: Text, console: Console, width: int) -> Iterator[Text]:
    """Wrapped, with every line but the first indented."""
    for number, line in enumerate(text.wrap(console, max(1, width - 2))):
        line.rstrip()
        yield Text("  " if number else "") + line


def _table(table: TextTable) -> Table:
    grid = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for i, (name, width) in enumerate(zip(table.header, table.widths(), strict=True)):
        side: JustifyMethod = "left" if i < table.labels else "right"
        grid.add_column(_text(name), justify=side, max_width=width, overflow="fold")
    for group in table.groups:
        for row in group:
            grid.add_row(*(_text(cell, "bold" if isinstance(cell, Best) else "") for cell in row))
        grid.add_section()
    return grid


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
