"""From a spec's `data.items` section to an `ItemTable`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.items import ALWAYS, ItemTable
from klmopd_cli.data.products import products
from klmopd_cli.data.ragged import run_heads, stable_order
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.item_cells import TEXT, categories_of, sets_of
from klmopd_cli.ingest.item_rows import Rows, first_rows, table_rows
from klmopd_cli.ingest.item_sources import ATTRIBUTES, log_parts, open_items
from klmopd_cli.ingest.ordering import number_by_text
from klmopd_cli.ingest.records import open_frame
from klmopd_cli.ingest.tables import choices
from klmopd_cli.ingest.times import UNREADABLE, read_times
from klmopd_cli.ingest.values import by_distinct, parse_numbers
from klmopd_cli.spec.data import DataSpec, Source
from klmopd_cli.spec.items import ItemsSpec


def read_items(data: DataSpec) -> tuple[ItemTable, dict[str, int]] | None:
    """The table, with counts of its rows left out and its empty cells. None without `items`."""
    if not (items := data.items):
        return None
    with _own_keys():
        parts = log_parts(data, items)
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
    with _own_keys():
        return _assembled(rows if parts else table_rows(tables, data, items), items)


@contextmanager
def _own_keys() -> Iterator[None]:
    """The readers' messages name the log's keys."""
    try:
        yield
    except InputError as error:
        keys = r"\bdata\.(?=(decimal|encoding|sheet|time_format)\b)"
        raise InputError(re.sub(keys, "data.items.", str(error))) from None


def _assembled(rows: Rows, items: ItemsSpec) -> tuple[ItemTable, dict[str, int]]:
    ids, item = number_by_text(rows.cells["id"].chunks)
    order = stable_order(item)
    is_first = run_heads(item[order])
    kept, copies = order[is_first], np.flatnonzero(~is_first)
    counts = dict(rows.counts) | {"rows left out: exact duplicate": len(copies)}
    counts = {reason: count for reason, count in counts.items() if count}
    text, categories, numbers = pa.repeat(pa.scalar("", TEXT), len(ids)), [], []
    available_from = rows.cells["exists_from"].to_numpy()[kept]
    for key, name in items.columns:
        cells = rows.cells[f"{key}:{name}"].combine_chunks()
        values = _parsed(rows, cells, key, name, items)
        _refuse_differing(rows, values, order[copies - 1], order[copies], key, name)
        cells = cells.take(kept)
        counts[f"empty cells: {name}"] = pc.equal(cells, "").true_count
        if key == "text":
            text = pc.utf8_trim(pc.binary_join_element_wise(text, cells, pa.scalar(" ", TEXT)), " ")
        elif key == "categories":
            categories.append(categories_of(cells, name))
        elif key == "numbers":
            numbers.append(values[kept])
        else:
            available_from = np.maximum(available_from, values[kept])
    matrix = np.column_stack([np.empty((len(ids), 0)), *numbers])
    return ItemTable(ids, text, *sets_of(categories, len(ids)), matrix, available_from), counts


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
        if (
            not items.time_format
            and not pc.match_substring_regex(texts, r"^[12]\d{3}$").false_count
        ):
            raise InputError(f"{place} could hold years. Set data.time_format to '%Y' or seconds")
        (values[is_filled],) = read_times([texts], items.time_format, place)
        is_bad, kind, setting = values == UNREADABLE, "a time", "time_format"
    if len(bad := np.flatnonzero(is_bad & is_filled)):
        raise InputError(
            f"{rows.place(bad[0])}: cannot read {cells[bad[0]].as_py()[:60]!r} as {kind} in column "
            f"{name!r}. Correct it, set data.{setting}, or list it in data.items.missing"
        )
    return values


def _refuse_differing(
    rows: Rows, values: pa.Array | np.ndarray, a: np.ndarray, b: np.ndarray, key: str, name: str
) -> None:
    """Rows `a` and `b` are of the same items. To keep one would depend on the file's order."""

    def compared(chosen: np.ndarray) -> np.ndarray:
        if key == "text":
            return np.asarray(values.take(chosen))
        if key != "categories":
            return values[chosen].view(np.int64)  # so that NaN equals NaN
        offsets, hashes = sets_of([categories_of(values.take(chosen), name)], len(chosen))
        return np.diff(np.r_[np.uint64(0), hashes.cumsum()][offsets])

    if len(differing := np.flatnonzero(compared(a) != compared(b))):
        first, second = a[differing[0]], b[differing[0]]
        cells = [rows.cells[f"{key}:{name}"][row].as_py()[:40] for row in (second, first)]
        count = len(rows.cells["id"].take(a[differing]).unique())
        raise InputError(
            f"{rows.place(second)}: item {rows.cells['id'][first].as_py()!r} is repeated, with "
            f"{cells[0]!r} as its {name!r} against {cells[1]!r} in row {rows.cells['row'][first]} "
            f"(items that differ so: {count:,}). Keep one row for each item. To take content from "
            "the log's own rows, leave data.items.path out"
        )
