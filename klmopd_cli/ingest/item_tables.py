"""Files keyed by item: embeddings, semantic IDs, and lists of items in stock."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.formats import open_table
from klmopd_cli.ingest.records import is_list
from klmopd_cli.ingest.tables import Table, plain
from klmopd_cli.ingest.values import as_ids, as_text, is_numeric, parse_numbers, whole_ids
from klmopd_cli.spec.data import Source

ITEM_HEADER = r"|id|item|sku|(item|sku|product|stock|article)(id|code)"


def read_item_vectors(path: str | os.PathLike[str]) -> tuple[pa.Array, np.ndarray]:
    """Item IDs as text, and their [item, n] float64 vectors, in the file's order."""
    ids, blocks, origins = [], [], []
    for table in _tables(Path(path)):
        # Pandas stores an unnamed index as a last column.
        indices = [i for i, name in enumerate(table.names) if i == 0 or name != "__index_level_0__"]
        if len(indices) < 2:
            raise InputError(f"{table.place} needs a column of item IDs, then the numbers")
        names = []
        for rows, (first, *others) in table.read(indices):
            name = as_ids(first, f"{table.place}, first column", rows)
            if not len(rows):
                continue
            block = np.hstack([_numbers(column, table, rows) for column in others])
            named = pc.not_equal(name, "").to_numpy(zero_copy_only=False)
            finite = np.isfinite(block)
            _refuse(table, rows, ~named & finite.any(1), "the item's ID is missing")
            _refuse(
                table, rows, named & ~finite.all(1), "a value is missing or is not a finite number"
            )
            if named.any():
                blocks.append(block[named])
                uneven = named & (block.shape[1] != blocks[0].shape[1])
                _refuse(table, rows, uneven, f"there should be {blocks[0].shape[1]} numbers")
                names.append(name.filter(named))
                origins += [(table.place, row) for row in rows[named].tolist()]
        ids += whole_ids(names)
    if not ids:
        raise InputError(f"{path} has no items; give one row for each")
    items = pa.concat_arrays(ids)
    first_use = pc.index_in(items, items).to_numpy()
    for index in np.flatnonzero(first_use != np.arange(len(items))):
        place, row = origins[index]
        raise InputError(f"{place}, row {row}: item {items[index].as_py()!r} is repeated; keep one")
    return items, np.concatenate(blocks)


def read_item_list(path: str | os.PathLike[str]) -> pa.Array:
    """The distinct IDs in a file of one column."""
    ids = []
    for table in _tables(Path(path)):
        if any(table.names[1:]):
            raise InputError(f"{table.place} has several columns; give one item ID on each line")
        ids += whole_ids([as_ids(cells, table.place, rows) for rows, (cells,) in table.read([0])])
    items = pc.unique(pa.chunked_array(ids, pa.string()))
    items = items.filter(pc.not_equal(items, ""))
    if not len(items):
        raise InputError(f"{path} has no items; give one item ID on each line")
    return items


def _tables(path: Path) -> Iterator[Table]:
    """The header is optional. A first row in doubt is read as an item, which no log will have."""
    for place, file in find_files(path).items():
        table = open_table(file, place, Source())
        if not table.names:
            continue
        first, *others = table.names

        is_data = not any(others) or any(re.match(r"[-+[]?[\d.]|\[", name) for name in others)
        if is_data and not re.fullmatch(ITEM_HEADER, plain(first)):
            table = open_table(file, place, Source(header=tuple(filter(None, table.names))))
        yield table


def _numbers(cells: pa.Array, table: Table, rows: np.ndarray) -> np.ndarray:
    """[row, n] from a column of numbers, of lists, or of lists written out as `[1, 2]`."""
    if cells.type in (pa.string(), pa.large_string()):
        cells = pc.utf8_trim_whitespace(cells.fill_null(""))
        if pc.any(pc.starts_with(cells, "[")).as_py():
            inner = pc.if_else(pc.equal(cells, ""), None, pc.utf8_trim(cells, "[] "))
            cells = pc.split_pattern_regex(inner, r"[,\s]+")
    if is_list(cells.type):
        sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
        usual = np.bincount(sizes[sizes > 0], minlength=2)[1:].argmax() + 1
        _refuse(table, rows, (sizes > 0) & (sizes != usual), f"there should be {usual} numbers")
        block = np.full((len(rows), usual), np.nan)
        values = _numbers(cells.flatten(), table, np.repeat(rows, sizes))
        block[sizes > 0] = values.reshape(-1, usual)
        return block
    if not is_numeric(cells):
        cells = as_text(cells, table.place, rows)
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)[:, None]
    except pa.ArrowInvalid:
        comma = table.separator != "," and pc.any(pc.match_substring(cells, ",")).as_py()
        return parse_numbers(cells, "," if comma else ".", "", table.place)[:, None]


def _refuse(table: Table, rows: np.ndarray, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise InputError(
            f"{table.place}, row {rows[bad.argmax()]}: {problem}. Correct or remove it"
        )
