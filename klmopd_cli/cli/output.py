"""Results go to stdout and everything else to stderr. Users' text stays text on both."""

import io
import json
import sys
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING

from klmopd_cli.text import printable

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import Console


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def resolve_format(chosen: Format | None) -> Format:
    return chosen or (Format.table if sys.stdout.isatty() else Format.csv)


def stdout_console() -> "Console":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has every character
    return _console(stderr=False)


def stderr_console() -> "Console":
    return _console(stderr=True)


@cache
def _console(stderr: bool) -> "Console":
    """One console for each stream, so that messages print above a live progress bar."""
    from rich.console import Console

    class PipeConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit with 1; exit codes are set in `main`

    return PipeConsole(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    stderr_console().print(_printable_lines(message), soft_wrap=True)


def write_text(text: str) -> None:
    """To a file or pipe as UTF-8, unchanged; to a terminal with control characters spelt out."""
    if sys.stdout.isatty():
        stdout_console().print(_printable_lines(text), soft_wrap=True, end="")
        return
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def write_rows(frame: "pd.DataFrame", format: Format) -> None:
    """CSV and JSON hold every number exactly. A missing one is blank, or `null`."""
    if format is Format.csv:
        # A spreadsheet would run a name such as `=1+1` as a formula.
        guarded = frame.replace(r"^(?=[-=+@\t\r])", "'", regex=True)
        write_text(guarded.to_csv(index=False, lineterminator="\n"))
        return
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    if format is Format.json:
        lines = ",\n".join(json.dumps(record, default=str) for record in records)
        write_text(f"[\n{lines}\n]\n")
        return
    from rich import box
    from rich.table import Table
    from rich.text import Text

    def cell(value: object) -> Text:
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
        return Text("" if value is None else printable(text))

    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name, kind in frame.dtypes.items():
        table.add_column(
            cell(name), justify="right" if kind.kind in "iuf" else "left", overflow="fold"
        )
    for record in records:
        table.add_row(*map(cell, record.values()))
    stdout_console().print(table)


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
