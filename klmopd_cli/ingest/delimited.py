"""Text with `,` `;` tab or `|` between its cells."""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import open_bytes, open_text
from klmopd_cli.ingest.tables import HEAD_ROWS, Batch, Table, header_of, named_header
from klmopd_cli.spec.data import Source

SEPARATORS = "\t,;|"
BLOCK_BYTES = 4 << 20  # also the longest row that is sure to be read
HEAD_CHARACTERS = 1 << 17  # the csv module's limit on one cell


def open_delimited(path: Path, place: str, source: Source) -> Table:
    with open_text(path, source.encoding, errors="replace") as text:
        head = text.read(HEAD_CHARACTERS)
    if "\0" in head[:20]:  # UTF-16 is valid UTF-8, but for its byte-order mark
        raise UnicodeError
    if not re.search(r'[^\s,;|"]', head):
        return Table(place, [], lambda _: iter(()))
    if len(head) == HEAD_CHARACTERS and not re.search("[\r\n]", head):
        raise InputError(f"{place}: its first line is over 128 KB long, so it is not a table")
    parsed = {each: list(islice(_cells(head, each), HEAD_ROWS)) for each in SEPARATORS}
    separator = max(parsed, key=lambda each: _fit(parsed[each], source))
    names, skipped = header_of(parsed[separator], source)
    lines = _cells(head, separator)
    list(islice(lines, skipped))
    spaced_quotes = f'{separator} "' in head

    def read(indices: list[int]) -> Iterator[Batch]:
        layout = (separator, len(names), lines.line_num)
        for rows, columns in _batches(path, place, source.encoding, indices, *layout):
            if spaced_quotes:  # Arrow sees a quote only at a cell's very start
                columns = [pc.replace_substring_regex(c, r'^ +"(.*)" *$', r"\1") for c in columns]
            yield rows, columns

    return Table(place, names, read, separator)


def _cells(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _fit(rows: list[list[str]], source: Source) -> tuple[bool, int, int]:
    """The right separator shows the spec's columns, or else gives most rows the same width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    agreeing, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return named_header(rows, source) is not None, agreeing, width


def _batches(
    path: Path,
    place: str,
    encoding: str,
    indices: list[int],
    separator: str,
    width: int,
    skipped: int,
) -> Iterator[Batch]:
    uneven: dict[int, str] = {}  # rows of another width, by number

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    def evened(numbers: list[int]) -> Batch:
        rows = [_even(uneven.pop(n), separator, width, f"{place}, row {n}") for n in numbers]
        columns = [pa.array([row[index] for row in rows], pa.string()) for index in indices]
        return np.array(numbers, np.int64), columns

    last = str(width - 1)
    types = {last: pa.binary()} | {str(index): pa.string() for index in indices}
    reading = pyarrow.csv.ReadOptions(
        column_names=list(map(str, range(width))),
        skip_rows=skipped,
        encoding=encoding,
        block_size=BLOCK_BYTES,
        use_threads=False,  # only then are rows numbered
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=separator,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=set_aside,
    )
    converting = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types))
    following, final_cell = skipped + 1, pa.scalar(b"")
    with open_text(path, encoding, errors="replace") as text:
        if len(list(islice(text, following))) < following:
            return
    with open_bytes(path) as stream:
        reader = _quietly(lambda: pyarrow.csv.open_csv(stream, reading, parsing, converting))
        while (batch := _quietly(lambda: next(reader, None))) is not None:
            rows = np.arange(following, following + len(batch) + len(uneven))
            rows = rows[~np.isin(rows, list(uneven))][: len(batch)]
            if len(batch):
                following, final_cell = rows[-1] + 1, batch[last][-1]
                yield rows, [batch[str(index)] for index in indices]
            yield evened([number for number in list(uneven) if number < following])
    yield evened(list(uneven))
    if final_cell.cast(pa.binary()).as_py().endswith(b"\n"):
        raise InputError(f"{place}, row {following - 1}: a quote opens and is never closed")


def _quietly(step: Callable[[], Any]) -> Any:
    """Arrow prints a traceback, and fails on the wrong cause, if it cannot decode an uneven row."""
    failures: list[Any] = []
    hook, sys.unraisablehook = sys.unraisablehook, failures.append
    try:
        return step()
    except pa.ArrowInvalid as error:
        raise failures[0].exc_value if failures else error from None
    finally:
        sys.unraisablehook = hook


def _even(text: str, separator: str, width: int, place: str) -> list[str]:
    """Some programs leave off a row's last empty cells, or add some."""
    if text.count('"') % 2 and "\n" in text:
        raise InputError(f"{place}: a quote opens and is never closed")
    cells: list[str] = next(_cells(text, separator), [])
    if "".join(cells[width:]).strip():
        raise InputError(
            f"{place} has {len(cells)} cells, but there are {width} columns: {text[:80]!r}. "
            f"Put quotes round cells that hold {separator!r}"
        )
    return cells + [""] * (width - len(cells))
