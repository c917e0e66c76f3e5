"""Opens a file of any supported format, which its content tells."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.delimited import open_delimited
from klmopd_cli.ingest.files import (
    HEAD_BYTES,
    explained,
    head_of,
    open_bytes,
)
from klmopd_cli.ingest.records import open_json, open_parquet
from klmopd_cli.ingest.tables import HEAD_ROWS, Batch, Table, choices, header_of, named_header
from klmopd_cli.spec.data import Source

PARQUET, WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # their first bytes
SPREADSHEET_DIGITS = 15  # a longer number has been rounded


def magic_of(path: Path) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(4)


def open_table(path: Path, place: str, source: Source) -> Table:
    with explained(place):
        if (magic := magic_of(path)) == PARQUET:
            return open_parquet(path, place, source)
        if magic in WORKBOOKS:
            return _open_workbook(path, place, source)
        head = head_of(path, source.encoding)
        if "\0" in head[:20]:
            raise UnicodeError
        if not re.search(r'[^\s,;|"]', head):
            return Table(place)
        is_list = bool(re.match(r"\s*\[\s*[{\]]", head))
        if is_list or re.search(r'^[ \t]*\{\s*["}]', head[:4096], re.MULTILINE):
            return open_json(path, place, source, is_list)
        if len(head) == HEAD_BYTES and not re.search("[\r\n]", head):
            raise InputError(f"{place}: its first line is over 128 KB long, so it is not a table")
        return open_delimited(path, place, source, head)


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
        raise InputError(f"{place} is not a readable workbook. If an archive, unpack it") from None
    heads = {name: [[*map(_text, row)] for row in sheets[name][:HEAD_ROWS]] for name in sheets}
    filled = [name for name, head in heads.items() if any(map(any, head))]
    found = [name for name in filled if named_header(heads[name], source) is not None]
    found = found or [name for name in filled if len(heads[name][0]) > 2] or filled
    if not found:
        return Table(place)
    if len(found) > 1:
        raise InputError(f"{place} has tables on the sheets {found}; name one in data.sheet")
    names, skipped = header_of(heads[found[0]], source)
    rows = sheets[found[0]][skipped:]

    def read(indices: list[int]) -> Iterator[Batch]:
        columns = [pa.array([_text(row[index]) for row in rows], pa.string()) for index in indices]
        yield skipped + 1 + np.arange(len(rows)), columns

    return Table(place, names, read, separator="\t")  # as a spreadsheet saves text


def _text(cell: Any) -> str:
    """A spreadsheet keeps every number as a float."""
    if isinstance(cell, int | float) and not isinstance(cell, bool) and cell % 1 == 0:
        return f"{cell:.0f}" if abs(cell) < 10**SPREADSHEET_DIGITS else f"{cell:.16e}"
    return str(cell).strip()
