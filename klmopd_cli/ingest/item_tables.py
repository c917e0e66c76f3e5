"""Files keyed by item: embeddings, semantic IDs, and lists of items in stock."""

import os
import re
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.formats import open_table
from klmopd_cli.ingest.keyed_lists import open_keyed_lists
from klmopd_cli.ingest.records import is_list
from klmopd_cli.ingest.tables import HEAD_ROWS, Column, Table, plain
from klmopd_cli.ingest.values import as_ids, as_text, is_numeric, parse_numbers
from klmopd_cli.spec.data import Source

ITEM = r"item|sku|asin|(item|sku|product|stock|article|movie|video|track|book|i)(id|code|no)"
ROW_NUMBER = r"|id|unnamed:\d+(\.\d+)?|index|(index)?level0"  # as pandas, R and SQL name it
TOKEN = r"<[A-Za-z]+_(\d+)>"  # of a semantic ID, as language models spell it
TITLE_SIGNS = r"\s", r"^\D*$"  # unlike most IDs, a title has a space, or has no digit
MAX_HEADING_LINES = 5  # further down, `sku` or `id` is an item's name


def read_item_vectors(path: str | os.PathLike[str]) -> tuple[pa.Array, np.ndarray]:
    """Item IDs as text, and their [item, n] float64 vectors, in the file's order."""
    vectors: dict[str, np.ndarray] = {}
    tables = [_open_vectors(file, place) for place, file in find_files(Path(path)).items()]
    for table in (each for each in tables if each.names):
        for first, *others in table.batches(_vector_columns(table)):
            ids = as_ids(first)
            named = np.asarray(pc.not_equal(ids, ""))
            numbers = [_numbers(column, table.separator) for column in others]
            for column, finite in zip(others, map(np.isfinite, numbers), strict=True):
                column.refuse(~named & finite.any(1), "the item's ID is missing. Correct it")
                problem = f"a value is missing or is not a finite number in column {column.name!r}"
                column.refuse(named & ~finite.all(1), f"{problem}. Correct or remove it")
            block = np.hstack(numbers)
            width = len(next(iter(vectors.values()), block[0]))
            first.refuse(named & (block.shape[1] != width), f"there should be {width} numbers")
            for row, item, vector in zip(first.rows, ids.to_pylist(), block, strict=True):
                if item in vectors:
                    raise InputError(
                        f"{table.place}, row {row}: item {item!r} is repeated; keep one"
                    )
                if item:
                    vectors[item] = vector
    if not vectors:
        raise InputError(f"{path} has no items; give one row for each")
    return pa.array(list(vectors), pa.string()), np.array(list(vectors.values()))


def read_item_list(path: str | os.PathLike[str]) -> pa.Array:
    """The distinct IDs in a file of one column."""
    return listed_items(path).unique()


def listed_items(path: str | os.PathLike[str]) -> pa.Array:
    """In the file's order, with any repeats."""
    items = []
    for place, file in find_files(Path(path)).items():
        table = open_table(file, place, Source(header=("item",)))
        columns: list[list[str]] = [[] for _ in table.names]
        for batch in table.batches(range(len(columns))):
            for cells, column in zip(columns, batch, strict=True):
                cells += as_ids(column).to_pylist()
        lines, *others = columns or [[]]
        start = _header_end(lines)
        if any(any(cells[start:]) for cells in others):
            raise InputError(f"{place} has several columns; give only one item ID on each line")
        ids = list(filter(None, lines[start:]))
        if not start and table.separator and _may_open_with_title(ids):
            raise InputError(
                f"{place}: the first line, {ids[0][:60]!r}, could be a title or an item. "
                "Remove it, or put the header `item` on the line above the first item"
            )
        items += ids
    if not items:
        raise InputError(f"{path} has no items; give one item ID on each line")
    return pa.array(items, pa.string())


def _header_end(lines: list[str]) -> int:
    """How many lines a list's header and the title above it take; 0 if it has no header."""
    heading = takewhile(re.compile("|".join(TITLE_SIGNS)).search, lines[:MAX_HEADING_LINES])
    for number, line in enumerate(heading, 1):
        if re.fullmatch(f"id|{ITEM}", plain(line)):
            return number
    return 0


def _may_open_with_title(ids: list[str]) -> bool:
    shown = ([bool(re.search(sign, each)) for each in ids[:HEAD_ROWS]] for sign in TITLE_SIGNS)
    return len(ids) > 1 and any(first and sum(rest) < len(rest) / 2 for first, *rest in shown)


def _open_vectors(file: Path, place: str) -> Table:
    """The header is optional. A doubtful one is read as an item, which is then never used."""
    if keyed := open_keyed_lists(file, place, ("item", "values")):
        return keyed
    table = open_table(file, place, Source())
    is_header = any(re.fullmatch(ROW_NUMBER, plain(n)) for n in table.names[:1])
    is_header |= any(re.fullmatch(ITEM, plain(name)) for name in table.names)
    if not is_header and any(re.match(r"[-+[]?[\d.]|[\[<]", name) for name in table.names[1:]):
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
    """[row, n] from a column of numbers, of lists, or of lists that are written out."""
    cells, texts = column.cells, (pa.string(), pa.large_string())
    if is_list(cells.type) and cells.type.value_type in texts:
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), " ")
    if cells.type in texts:
        cells = _written_lists(cells.cast(pa.string()))
    if is_list(cells.type):
        sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
        usual = np.bincount(sizes[sizes > 0], minlength=2)[1:].argmax() + 1
        column.refuse((sizes > 0) & (sizes != usual), f"there should be {usual} numbers")
        flat = column._replace(cells=cells.flatten(), rows=np.repeat(column.rows, sizes))
        block = np.full((len(sizes), usual), np.nan)
        block[sizes > 0] = _single_numbers(flat, separator).reshape(-1, usual)
        return block
    return _single_numbers(column._replace(cells=cells), separator)


def _written_lists(cells: pa.Array) -> pa.Array:
    """Cells such as `[1, 2]`, `1 2` or `<a_1><b_2>` as lists. Single numbers stay as text."""
    if pc.match_substring(cells, "<").true_count:
        cells = pc.replace_substring_regex(cells, f"[\"']?{TOKEN}[\"']?[,\\s]*", r"\1 ")
    cells = pc.utf8_trim_whitespace(cells.fill_null(""))
    has_brackets = pc.starts_with(cells, "[").true_count
    if not has_brackets and not pc.match_substring_regex(cells, r"\s").true_count:
        return cells
    inner = pc.if_else(pc.equal(cells, ""), None, pc.utf8_trim(cells, "[] "))
    # Without brackets, a comma within a number is a decimal comma.
    return pc.split_pattern_regex(inner, r"[,\s]+" if has_brackets else r",?\s+")


def _single_numbers(column: Column, separator: str) -> np.ndarray:
    cells = column.cells if is_numeric(column.cells) else as_text(column)
    try:
        return np.asarray(cells.cast(pa.float64(), safe=False))[:, None]
    except pa.ArrowInvalid:
        comma = separator != "," and pc.match_substring(cells, ",").true_count
        return parse_numbers(cells, "," if comma else ".", "", column.place)[:, None]
