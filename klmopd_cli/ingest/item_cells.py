"""An item table's cells: as text of any length, as lists, and as categories."""

import json
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.ragged import run_heads
from klmopd_cli.ingest.init.sample import NULL_WORDS
from klmopd_cli.ingest.records import is_list
from klmopd_cli.ingest.tables import Column, plain
from klmopd_cli.ingest.values import PANDAS_ID, as_text
from klmopd_cli.spec.items import ItemsSpec

TEXT = pa.large_string()  # a million descriptions can pass the 2 GB that `string` holds
BETWEEN = "\x1f"  # parts a list's elements, once it is read
WRITTEN_LIST = r"(?s)^(\[.*\]|\{.*\})$"  # as JSON, Python, NumPy and PostgreSQL write one
QUOTED_LIST = r"""(?s)^\[[\s\[]*(["'].*)?\]$"""  # a title may begin and end with brackets too
ELEMENT = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s,\[\]{}][^,\[\]{}]*)""")


def content_cells(column: Column, key: str, items: ItemsSpec) -> pa.Array:
    """Text, empty where there is no value. `key` is the one that names the column in the spec."""
    if key in ("numbers", "available_from"):
        is_float = pa.types.is_floating(column.cells.type)
        return _emptied(column.cells.cast(TEXT) if is_float else as_text(column).cast(TEXT), items)
    cells = _emptied(_joined(column), items)
    if ":token" in column.name:  # RecBole's files have no quoting, so a cell never spans lines
        problem = "a quote opens and is not closed on its line. Remove it"
        column.refuse(np.asarray(pc.match_substring(cells, "\n")), problem)
    is_written = pc.match_substring_regex(cells, QUOTED_LIST if key == "text" else WRITTEN_LIST)
    if key == "categories":
        mark = " " if column.name.endswith(":token_seq") else items.list_separator
        cells = pc.if_else(is_written, cells, pc.replace_substring(cells, mark, BETWEEN))
    if is_written.true_count:
        written = cells.filter(is_written).dictionary_encode()
        lists = pa.array(map(_elements, written.dictionary.to_pylist()), TEXT)
        cells = pc.replace_with_mask(cells, is_written, lists.take(written.indices))
    if key == "text":
        for old, new in ((BETWEEN, " "), ("\xa0", " "), ("\r\n", "\n")):
            cells = pc.replace_substring(cells, old, new)
    return pc.utf8_trim(cells, BETWEEN + " ")


def _joined(column: Column) -> pa.Array:
    """Unlike `as_text`, this takes lists, and prose of any length."""
    cells = column.cells
    if is_list(cells.type):
        sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
        inner = _joined(column._replace(cells=cells.flatten(), rows=np.repeat(column.rows, sizes)))
        lists = pa.LargeListArray.from_arrays(np.r_[0, sizes.cumsum()], inner)
        return pc.binary_join(lists, pa.scalar(BETWEEN, TEXT))
    is_text = cells.type in (pa.string(), TEXT) or pa.types.is_dictionary(cells.type)
    return pc.utf8_trim_whitespace((cells if is_text else as_text(column)).cast(TEXT).fill_null(""))


def _emptied(cells: pa.Array, items: ItemsSpec) -> pa.Array:
    words = pa.array([*NULL_WORDS, "nat", *map(str.lower, items.missing)], TEXT)
    is_missing = pc.is_in(pc.utf8_lower(cells), words)
    return pc.if_else(is_missing, pa.scalar("", TEXT), cells).fill_null("")


def _elements(cell: str) -> str:
    elements = []
    for double, single, bare in ELEMENT.findall(cell):
        text = double or single or ("" if bare.lower() in NULL_WORDS else bare)
        if "\\" in text:
            with suppress(ValueError):  # the escapes of another language stay as they are
                decoded = json.loads('"' + text.replace("\\'", "'") + '"')
                text = decoded.encode(errors="replace").decode()
        elements.append(text)
    return BETWEEN.join(filter(None, elements))


def category_sets(columns: dict[str, pa.Array], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `rows` of columns from `content_cells`: their counts of hashes, and those in order."""
    from pandas.util import hash_array

    owners, hashes = [np.empty(0, np.int64)], [np.empty(0, np.uint64)]
    for name, cells in columns.items():
        lists = pc.split_pattern(cells.take(rows), BETWEEN)
        encoded = lists.flatten().dictionary_encode()
        values = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKD"))
        values = pc.replace_substring_regex(pc.utf8_trim_whitespace(values), PANDAS_ID, r"\1")
        named = np.array([plain(name) + BETWEEN + value for value in values.to_pylist()], object)
        index = encoded.indices.to_numpy()
        is_value = np.asarray(pc.not_equal(values, ""))[index]
        owners.append(pc.list_parent_indices(lists).to_numpy()[is_value])
        hashes.append(hash_array(named, categorize=False)[index[is_value]])
    owner, hashed = np.concatenate(owners), np.concatenate(hashes)
    order = np.lexsort((hashed, owner))
    order = order[run_heads(owner[order], hashed[order])]
    return np.bincount(owner[order], minlength=len(rows)), hashed[order]
