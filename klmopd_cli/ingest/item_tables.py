"""Files keyed by item: embeddings, semantic IDs, and lists of items in stock."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.formats import open_table
from klmopd_cli.ingest.records import is_list
from klmopd_cli.ingest.tables import Column, Table, plain
from klmopd_cli.ingest.values import as_ids, as_text, is_numeric, mask, parse_numbers
from klmopd_cli.spec.data import Source

ITEM = r"item|sku|asin|(item|sku|product|stock|article|movie|video|track|book|i)(id|code|no)"
ROW_NUMBER = r"|id|unnamed:\d+(\.\d+)?|index|(index)?level0"  # as pandas, R and SQL name it


def read_item_vectors(path: str | os.PathLike[str]) -> tuple[pa.Array, np.ndarray]:
    """Item IDs as text, and their [item, n] float64 vectors, in the file's order."""
    ids: list[str] = []
    blocks, seen = [], dict[str, int]()
    for place, file in find_files(Path(path)).items():
        table = _open_vectors(file, place)
        for first, *others in table.batches(_vector_columns(table)) if table.names else ():
            first = first._replace(cells=as_ids(first))
            named = mask(pc.not_equal(first.cells, ""))
            numbers = [_numbers(column, table.separator) for column in others]
            for column, finite in zip(others, map(np.isfinite, numbers), strict=True):
                column.refuse(~named & finite.any(1), "the item's ID is missing. Correct it")
                problem = f"a value is missing or is not a finite number in column {column.name!r}"
                column.refuse(named & ~finite.all(1), f"{problem}. Correct or remove it")
            block = np.hstack(numbers)
            if named.any():
                blocks.append(block[named])
                width = blocks[0].shape[1]
                first.refuse(named & (block.shape[1] != width), f"there should be {width} numbers")
            start = len(ids)
            ids += first.cells.to_pylist()
            repeated = [seen.setdefault(ids[i], i) != i for i in range(start, len(ids))]
            first.refuse(named & repeated, "item {} is repeated; keep one")
    if not blocks:
        raise InputError(f"{path} has no items; give one row for each")
    return pa.array([each for each in ids if each], pa.string()), np.concatenate(blocks)


def read_item_list(path: str | os.PathLike[str]) -> pa.Array:
    """The distinct IDs in a file of one column."""
    items = []
    for place, file in find_files(Path(path)).items():
        table = open_table(file, place, Source(header=("item",)))
        if len(table.names) > 1 and table.names[:2] != ["item", "#2"]:
            raise InputError(f"{place} has several columns; give one item ID on each line")
        ids = [each for (c,) in table.batches([0]) for each in as_ids(c).to_pylist() if each]
        items += ids[1:] if ids and re.fullmatch(f"id|{ITEM}", plain(ids[0])) else ids
    if not items:
        raise InputError(f"{path} has no items; give one item ID on each line")
    return pa.array(items, pa.string()).unique()


def _open_vectors(file: Path, place: str) -> Table:
    """The header is optional. A first row in doubt is read as an item, which no log will have."""
    table = open_table(file, place, Source())
    is_header = any(re.fullmatch(ROW_NUMBER, plain(n)) for n in table.names[:1])
    is_header |= any(re.fullmatch(ITEM, plain(name)) for name in table.names)
    if not is_header and any(re.match(r"[-+[]?[\d.]|\[", name) for name in table.names[1:]):
        return open_table(file, place, Source(header=tuple(filter(None, table.names))))
    return table


def _vector_columns(table: Table) -> list[int]:
    """The item's column first: the one so named, or else the file's first. Then the numbers."""
    names = [plain(name) for name in table.names]
    item = next((index for index, name in enumerate(names) if re.fullmatch(ITEM, name)), 0)
    others = [i for i, n in enumerate(names) if i != item and not re.fullmatch(ROW_NUMBER, n)]
    if not others:
        raise InputError(f"{table.place} needs a column of item IDs, then the numbers")
    if names[item] != "id" and re.fullmatch(ROW_NUMBER, names[item]):
        cells = [cell for (c,) in table.batches([1]) for cell in c.cells.to_pylist() if cell != ""]
        texts = {str(cell).strip() for cell in cells}
        if len(texts) == len(cells) > 1 and all(re.fullmatch(r"\w+(\.0)?", t) for t in texts):
            raise InputError(
                f"{table.place}: the item could be the first column, which looks like a row "
                f"number, or {table.names[1]!r}. Name the item's column `item`"
            )
    return [item, *others]


def _numbers(column: Column, separator: str) -> np.ndarray:
    """[row, n] from a column of numbers, of lists, or of lists written out as `[1, 2]`."""
    cells = column.cells
    if cells.type in (pa.string(), pa.large_string()):
        cells = pc.utf8_trim_whitespace(cells.fill_null(""))
        if pc.starts_with(cells, "[").true_count:
            inner = pc.if_else(pc.equal(cells, ""), None, pc.utf8_trim(cells, "[] "))
            cells = pc.split_pattern_regex(inner, r"[,\s]+")
    if is_list(cells.type):
        sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
        usual = np.bincount(sizes[sizes > 0], minlength=2)[1:].argmax() + 1
        column.refuse((sizes > 0) & (sizes != usual), f"there should be {usual} numbers")
        flat = column._replace(cells=cells.flatten(), rows=np.repeat(column.rows, sizes))
        block = np.full((len(sizes), usual), np.nan)
        block[sizes > 0] = _numbers(flat, separator).reshape(-1, usual)
        return block
    cells = cells if is_numeric(cells) else as_text(column)
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)[:, None]
    except pa.ArrowInvalid:
        comma = separator != "," and pc.match_substring(cells, ",").true_count
        return parse_numbers(cells, "," if comma else ".", "", column.place)[:, None]
