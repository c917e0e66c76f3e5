"""From a spec's `data.items` section to an `ItemTable`."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.items import ALWAYS, ItemTable
from klmopd_cli.data.products import products
from klmopd_cli.data.ragged import pieces, run_heads, stable_order
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.item_cells import BETWEEN, TEXT, category_sets
from klmopd_cli.ingest.item_rows import Rows, first_rows, table_rows
from klmopd_cli.ingest.item_sources import ATTRIBUTES, log_parts, open_items, own_keys
from klmopd_cli.ingest.ordering import number_by_text
from klmopd_cli.ingest.records import BATCH_ROWS, open_frame
from klmopd_cli.ingest.tables import choices
from klmopd_cli.ingest.times import UNREADABLE, read_times
from klmopd_cli.ingest.values import by_distinct, parse_numbers
from klmopd_cli.spec.data import DataSpec, Source
from klmopd_cli.spec.items import ItemsSpec


def read_items(data: DataSpec) -> tuple[ItemTable, dict[str, int]] | None:
    """The table, with counts of its rows left out and its empty cells. None without `items`."""
    if not (items := data.items):
        return None
    parts = log_parts(data, items)
    with own_keys():
        if parts:
            tables = [table for table, _ in parts]
        elif items.path:
            tables = [open_items(f, place, items) for place, f in find_files(items.path).items()]
        elif data.simulate:
            tables = [open_frame(products(data.simulate), "the simulated products", Source())]
        else:
            raise InputError("data.items.path is missing: give the file of the item table")
    if not (tables := [table for table in tables if table.names]):
        raise InputError(f"{items.path} has no items; give one row for each, with its ID")
    if not items.has_content and tables[0].names == ATTRIBUTES:
        items = items.model_copy(update={"categories": ATTRIBUTES[1:]})
    if not items.has_content:
        raise InputError(
            f"{tables[0].place}: name its columns in data.items.text, categories or numbers. "
            f"{choices('', tables[0].names)}. `klmopd init LOG --items FILE` proposes them"
        )
    if parts:
        rows = first_rows(parts, data, items)
        items = items.model_copy(update={"decimal": items.decimal or parts[0][1].decimal})
    with own_keys():
        return _assembled(rows if parts else table_rows(tables, data, items), items)


def _assembled(rows: Rows, items: ItemsSpec) -> tuple[ItemTable, dict[str, int]]:
    ids, item = number_by_text(rows.cells["id"].chunks)
    order = stable_order(item)
    is_first = run_heads(item[order])
    kept, copies = order[is_first], np.flatnonzero(~is_first)
    earlier, later = order[copies - 1], order[copies]  # pairs of rows of one item
    counts = dict(rows.counts + Counter({"rows left out: exact duplicate": len(copies)}))
    texts, categories, numbers = [], {}, [np.empty((len(ids), 0))]
    available_from = rows.cells.pop("exists_from").to_numpy()[kept]
    for key, name in items.columns:
        cells = rows.cells.pop(f"{key}:{name}").combine_chunks()
        pa.default_memory_pool().release_unused()
        values = _parsed(rows, cells, key, name, items)
        differs = _compared(values, earlier, key) != _compared(values, later, key)
        _refuse_differing(rows, cells, earlier[differs], later[differs], name)
        counts[f"empty cells: {name}"] = pc.equal(cells, "").take(kept).true_count
        if key == "text":
            texts.append(cells)
        elif key == "categories":
            categories[name] = cells
        elif key == "numbers":
            numbers.append(values[kept])
        else:
            available_from = np.maximum(available_from, values[kept])
    blocks = pieces(kept, BATCH_ROWS)  # so that no step copies a whole column
    sizes, hashes = zip(*(category_sets(categories, block) for block in blocks), strict=True)
    joined = [_joined(texts, block) for block in blocks]
    del texts, categories
    pa.default_memory_pool().release_unused()
    sets = np.r_[0, np.concatenate(sizes).cumsum()], np.concatenate(hashes)
    text = pa.concat_arrays(joined)
    return ItemTable(ids, text, *sets, np.column_stack(numbers), available_from), counts


def _joined(columns: list[pa.Array], rows: np.ndarray) -> pa.Array:
    text, space = pa.repeat(pa.scalar("", TEXT), len(rows)), pa.scalar(" ", TEXT)
    for cells in columns:
        text = pc.utf8_trim(pc.binary_join_element_wise(text, cells.take(rows), space), " ")
    return text


def _parsed(
    rows: Rows, cells: pa.Array, key: str, name: str, items: ItemsSpec
) -> pa.Array | np.ndarray:
    """Numbers and times as such; other columns as they are."""
    if key in ("text", "categories"):
        return cells
    is_filled, table = np.asarray(pc.not_equal(cells, "")), rows.tables[0]
    texts = cells.filter(is_filled).cast(pa.string())
    place = f"{table.place}, column {name!r}"
    values = np.full(len(cells), np.nan if key == "numbers" else ALWAYS)
    if not len(texts):
        return values
    if key == "numbers":
        (values[is_filled],) = by_distinct(
            [texts], lambda each: parse_numbers(each, items.decimal, table.separator, place)
        )
        is_bad, kind, setting = np.isnan(values), "a number", "decimal"
    else:
        are_years = not pc.match_substring_regex(texts, r"^[12]\d{3}$").false_count
        if are_years and not items.time_format:
            raise InputError(f"{place} could hold years. Set data.time_format to '%Y' or seconds")
        (values[is_filled],) = read_times([texts], items.time_format, place)
        is_bad, kind, setting = values == UNREADABLE, "a time", "time_format"
    if len(bad := np.flatnonzero(is_bad & is_filled)):
        raise InputError(
            f"{rows.place(bad[0])}: cannot read {cells[bad[0]].as_py()[:60]!r} as {kind} in column "
            f"{name!r}. Correct it, set data.{setting}, or list it in data.items.missing"
        )
    return values


def _compared(values: pa.Array | np.ndarray, rows: np.ndarray, key: str) -> np.ndarray:
    """[row]: equal where the cells mean the same, as `1.5` and `1.50` or `a|b` and `b|a` do."""
    if key == "text":
        return np.asarray(values.take(rows))
    if key == "categories":
        sizes, hashes = category_sets({key: values}, rows)
        return np.diff(np.r_[np.uint64(0), hashes.cumsum()][np.r_[0, sizes.cumsum()]])
    return values[rows].view(np.int64)  # so that NaN equals NaN


def _refuse_differing(
    rows: Rows, cells: pa.Array, earlier: np.ndarray, later: np.ndarray, name: str
) -> None:
    """To keep one of two rows would make the result depend on the file's order."""
    if not len(later):
        return
    ids = rows.cells["id"].take(later)
    new, old = (cells[each[0]].as_py()[:40].replace(BETWEEN, "|") for each in (later, earlier))
    raise InputError(
        f"{rows.place(later[0])}: item {ids[0].as_py()[:60]!r} is repeated, with {new!r} as its "
        f"{name!r} against {old!r} in row {rows.cells['row'][earlier[0]]} (items that differ so: "
        f"{len(ids.unique()):,}). Keep one row for each item. To take content from the log's own "
        "rows, leave data.items.path out"
    )
