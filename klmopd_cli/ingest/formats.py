"""Opens a file of any supported format, which its content tells."""

import csv
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.delimited import BLOCK_BYTES, open_delimited
from klmopd_cli.ingest.files import open_bytes, open_text
from klmopd_cli.ingest.records import open_json_lines, open_parquet
from klmopd_cli.ingest.tables import HEAD_ROWS, Batch, Table, choices, header_of, named_header
from klmopd_cli.spec.data import Source


def open_table(path: Path, place: str, source: Source) -> Table:
    with _explained(place, source):
        with open_bytes(path) as stream:
            magic = stream.read(4)
        if magic == b"PAR1":
            table = open_parquet(path, place, source)
        elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            table = _open_workbook(path, place, source)
        else:
            with open_text(path, source.encoding, errors="replace") as text:
                start = re.sub(r"[ \t]|(?<=[\[{])\s+", "", text.read(4096).lstrip())
            if start.startswith(("[{", "[]")):
                raise InputError(f"{place} is one JSON list; write one object on each line")
            is_json = re.search(r'^\{["}]', start, re.MULTILINE)
            table = (open_json_lines if is_json else open_delimited)(path, place, source)

    def read(indices: list[int]) -> Iterator[Batch]:
        with _explained(place, source):
            yield from table.read(indices)

    return replace(table, read=read)


@contextmanager
def _explained(place: str, source: Source) -> Iterator[None]:
    """Turns the libraries' complaints about a file into one message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RecursionError, csv.Error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:160]
        if isinstance(error, UnicodeError) or "UTF8" in cause:
            raise InputError(
                f"{place} is not {source.encoding} text. Save it as UTF-8, or set data.encoding: "
                "spreadsheets write cp1252 or utf-16. If it is compressed, unpack it"
            ) from None
        if "straddl" in cause:
            cause = f"a row is over {BLOCK_BYTES >> 20} MB long, or a quote is never closed"
        raise InputError(f"cannot read {place}: {cause!r}. Is it whole, and a table?") from None


def _open_workbook(path: Path, place: str, source: Source) -> Table:
    try:
        # Calamine warns of a coming change to merged cells, which are not used here.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = CalamineWorkbook.from_filelike(file)
            if source.sheet and source.sheet not in book.sheet_names:
                others = choices(source.sheet, book.sheet_names)
                raise InputError(f"{place} has no sheet {source.sheet!r} (data.sheet). {others}")
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in ([source.sheet] if source.sheet else book.sheet_names)
            }
    except CalamineError:
        raise InputError(
            f"{place} is not a workbook that can be opened. If it is an archive, unpack it"
        ) from None
    heads = {name: [[*map(_text, row)] for row in sheets[name][:HEAD_ROWS]] for name in sheets}
    filled = [name for name, head in heads.items() if any(map(any, head))]
    wide = [name for name in filled if len(heads[name][0]) > 2]
    found = [name for name in filled if named_header(heads[name], source) is not None]
    found = found or wide or filled
    if not found:
        return Table(place, [], lambda _: iter(()))
    if len(found) > 1:
        raise InputError(f"{place} has tables on the sheets {found}; name one in data.sheet")
    names, skipped = header_of(heads[found[0]], source)
    rows = sheets[found[0]][skipped:]

    def read(indices: list[int]) -> Iterator[Batch]:
        columns = [pa.array([_text(row[index]) for row in rows], pa.string()) for index in indices]
        yield skipped + 1 + np.arange(len(rows)), columns

    return Table(place, names, read)


def _text(cell: Any) -> str:
    """A spreadsheet keeps every number as a float."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
