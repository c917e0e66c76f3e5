"""Text with a separator between its cells."""

import csv
import io
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import HEAD_BYTES, find_encoding, open_bytes
from klmopd_cli.ingest.tables import HEAD_ROWS, Batch, Table, header_of, named_header
from klmopd_cli.spec.data import Source

SEPARATORS = ("\t", ",", ";", "|", "::", " ")
SPACE_HANDICAP = 4  # a space must split so many times more rows evenly than another separator
BLOCK_BYTES = 4 << 20  # also the longest row that is sure to be read


def open_delimited(path: Path, place: str, source: Source, head: str) -> Table:
    parsed = {each: list(islice(_cells(head, each), HEAD_ROWS)) for each in SEPARATORS}
    separator = max(parsed, key=lambda each: _fit(parsed[each], each, source))
    names, skipped = header_of(parsed[separator], source)
    lines = _cells(head, separator)
    list(islice(lines, skipped))  # a quoted title may span lines, and Arrow skips by line
    is_all_header = len(head) < HEAD_BYTES and skipped == len(parsed[separator]) < HEAD_ROWS

    def read(indices: list[int]) -> Iterator[Batch]:
        if is_all_header:  # Arrow refuses a file with no rows
            return
        layout = (find_encoding(path, source.encoding), separator, len(names), lines.line_num)
        for rows, columns in _batches(path, place, indices, *layout):
            if f'{separator} "' in head:  # Arrow sees a quote only at a cell's very start
                columns = [pc.replace_substring_regex(c, r'^ +"(.*)" *$', r"\1") for c in columns]
            yield rows, columns

    return Table(place, names, read, separator)


def _cells(text: str, separator: str) -> Any:
    if separator == "::":
        text, separator = text.replace("::", "\t"), "\t"
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _fit(rows: list[list[str]], separator: str, source: Source) -> tuple[bool, int, int]:
    """The right separator shows the spec's columns, or else gives most rows the same width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    agreeing, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    if separator == " ":  # spaces also occur in dates and names, and within a list's items
        agreeing, width = 0 if len(source.header) == 1 else math.ceil(agreeing / SPACE_HANDICAP), 0
    return named_header(rows, source) is not None, agreeing, width


def _batches(
    path: Path, place: str, indices: list[int], encoding: str, separator: str, width: int, skip: int
) -> Iterator[Batch]:
    uneven: dict[int, str] = {}  # rows of another width, by number

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    def evened(numbers: list[int]) -> Batch:
        rows = [_even(uneven.pop(n), separator, width, f"{place}, row {n}") for n in numbers]
        columns = [pa.array([row[index] for row in rows], pa.string()) for index in indices]
        return np.array(numbers, np.int64), columns

    # Arrow splits at one character, so it sees an empty cell inside each `::`.
    names = [str(number) for number in range((width - 1) * len(separator) + 1)]
    wanted = [names[index * len(separator)] for index in indices]
    types = {names[-1]: pa.binary()} | dict.fromkeys(wanted, pa.string())
    reading = arrow_csv.ReadOptions(column_names=names, skip_rows=skip, encoding=encoding)
    reading.block_size, reading.use_threads = BLOCK_BYTES, False  # threads leave rows unnumbered
    parsing = arrow_csv.ParseOptions(delimiter=separator[0], invalid_row_handler=set_aside)
    parsing.newlines_in_values, parsing.ignore_empty_lines = True, False
    converting = arrow_csv.ConvertOptions(column_types=types, include_columns=list(types))
    following, final_cell = skip + 1, pa.scalar(b"")
    with open_bytes(path) as stream:
        reader = _quietly(lambda: arrow_csv.open_csv(stream, reading, parsing, converting))
        while (batch := _quietly(lambda: next(reader, None))) is not None:
            rows = np.arange(following, following + len(batch) + len(uneven))
            rows = rows[~np.isin(rows, list(uneven))][: len(batch)]
            if len(batch):
                following, final_cell = rows[-1] + 1, batch[names[-1]][-1]
                yield rows, [batch[name] for name in wanted]
            yield evened([number for number in list(uneven) if number < following])
    yield evened(list(uneven))
    # Arrow lets an open quote in the last column swallow the rest of the file.
    if final_cell.cast(pa.binary()).as_py().endswith(b"\n"):
        raise InputError(f"{place}, row {following - 1}: a quote opens and is never closed")


def _quietly(step: Callable[[], Any]) -> Any:
    """If Arrow cannot decode an uneven row, it only prints that error. This raises it instead."""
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
