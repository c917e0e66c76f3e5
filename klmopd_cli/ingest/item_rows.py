"""The rows that give items their content: all of a table's, or each item's first in the log."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.items import ALWAYS
from klmopd_cli.data.ragged import run_heads
from klmopd_cli.data.times import SECOND, microseconds
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.item_cells import TEXT, content_cells
from klmopd_cli.ingest.item_sources import id_index
from klmopd_cli.ingest.log_reader import REAL_TIMES, read_order
from klmopd_cli.ingest.ordering import number_by_text
from klmopd_cli.ingest.scanning import Scan
from klmopd_cli.ingest.tables import Column, Table, choices, matching_columns
from klmopd_cli.ingest.times import compact_times, read_times
from klmopd_cli.ingest.values import as_ids
from klmopd_cli.spec.data import DataSpec, Source
from klmopd_cli.spec.items import ItemsSpec

TOTAL = r"(?i)^(grand |sub)?totals?:?$"  # a spreadsheet's last row, which must not be recommended


class Rows(NamedTuple):
    """`cells` has `id`, `file`, `row`, `exists_from`, and `key:name` for each other column."""

    cells: dict[str, pa.ChunkedArray]
    tables: Sequence[Table]  # by `file`
    counts: Counter[str]

    @classmethod
    def of(cls, cells: pa.Table, tables: Sequence[Table], counts: Counter[str]) -> "Rows":
        """In a dict, each column can be freed once it is used."""
        return cls(dict(zip(cells.column_names, cells.columns, strict=True)), tables, counts)

    def place(self, index: int) -> str:
        table = self.tables[self.cells["file"][index].as_py()]
        return f"{table.place}, row {self.cells['row'][index]}"


def table_rows(tables: Sequence[Table], data: DataSpec, items: ItemsSpec) -> Rows:
    blocks, counts = [], Counter[str]()
    no_id = pa.array(["", *data.missing, *items.missing])
    for number, table in enumerate(tables):
        indices = [id_index(table, data, items), *_content_indices(table, items)]
        for first, *content in table.batches(indices):
            ids, cells = as_ids(first), _content(content, items)
            keep = _filled([ids, *cells.values()]) > 0  # an empty line is not a row
            counts["rows read"] += int(np.count_nonzero(keep))
            left_out = {
                "no ID": pc.is_in(ids, no_id),
                # Files joined end to end repeat their header, perhaps after a byte-order mark.
                "repeated header": pc.equal(pc.utf8_ltrim(ids, "\ufeff"), first.name),
                "a total": pc.match_substring_regex(ids, TOTAL),
            }
            for reason, rows in left_out.items():
                counts[f"rows left out: {reason}"] += int(np.count_nonzero(keep & rows))
                keep &= ~np.asarray(rows)
            blocks.append(_block(ids, number, first.rows, cells).filter(keep))
    if not sum(map(len, blocks)):
        raise InputError(f"{items.path} has no items; give one row for each, with its ID")
    return Rows.of(pa.concat_tables(blocks), tables, counts)


def first_rows(parts: Sequence[tuple[Table, Source]], data: DataSpec, items: ItemsSpec) -> Rows:
    """Rows that `data` leaves out of the log give no content either."""
    # Of a log's several files, perhaps only the orders describe their items.
    name = items.columns[0][1]
    if described := [part for part in parts if matching_columns(part[0].names, name)]:
        parts = described
    elif not items.path:
        raise InputError(
            f"data.items has no path, so its columns are the log's, which lacks {name!r}. "
            f"{choices(name, parts[0][0].names)}"
        )
    blocks: list[pa.Table] = []
    times: list[np.ndarray] = []
    for source in dict.fromkeys(source for _, source in parts):
        numbers = [number for number, part in enumerate(parts) if part[1] == source]
        kept = [b for n in numbers for b in _kept_blocks(parts[n][0], n, source, data, items)]
        unparsed = [block["time"].chunk(0) for block in kept]
        times += read_times(unparsed, source.time_format, str(source.path))
        blocks += [block.drop_columns("time") for block in kept]
    start, end = (microseconds(getattr(data, key) or limit) for key, limit in REAL_TIMES.items())
    times = [np.where((time >= start) & (time < end), time, end) for time in times]
    if not any((time < end).any() for time in times):
        raise InputError(f"{data.label} has no rows left to take data.items from")
    ids, item = number_by_text([block["id"].chunk(0) for block in blocks])
    earliest = np.full(len(ids), end - 1)
    np.minimum.at(earliest, item, np.concatenate(times))
    owners = np.split(item, np.cumsum([len(time) for time in times]))
    # `order` sets the rows of one time microseconds apart, and the item must come after them all.
    step = SECOND if any(source.columns and source.columns.order for _, source in parts) else 1
    firsts = []
    for block, time, owner in zip(blocks, times, owners, strict=False):
        block = block.set_column(3, "exists_from", pa.array(time + step))
        block = block.filter(time == earliest[owner])
        plain_types = [(f.name, TEXT) if ":" in f.name else f for f in block.schema]
        firsts.append(block.cast(pa.schema(plain_types)))
    return Rows.of(_one_each(pa.concat_tables(firsts)), [table for table, _ in parts], Counter())


def _kept_blocks(
    table: Table, number: int, source: Source, data: DataSpec, items: ItemsSpec
) -> list[pa.Table]:
    """With unparsed times, and each distinct cell held once, since a log repeats them."""
    named = [(role, name) for role, name in source.columns or () if name]
    roles = {role: table.index(name, f"data.columns.{role}") for role, name in named}
    indices = [*roles.values(), *_content_indices(table, items)]
    if items.id and table.index(items.id, "data.items.id") != roles["item"]:
        raise InputError(
            f"{table.place} is the log, so data.items.id must be its item column, "
            f"{table.names[roles['item']]!r}"
        )
    scan, blocks = Scan(data, {}), []
    for batch in table.batches(indices):
        columns = dict(zip(roles, batch, strict=False))
        keep, _ = scan.kept_rows(columns, {}, source)
        if not keep.any():
            continue
        rows = batch[0].rows[keep]
        item, time, *others = (
            column._replace(cells=column.cells.filter(keep), rows=rows)
            for column in (columns["item"], columns["time"], *batch[len(roles) :])
        )
        cells = {key: each.dictionary_encode() for key, each in _content(others, items).items()}
        cells["time"] = compact_times(time, source.time_format).cells
        cells["order"] = np.zeros(len(rows), np.int64)
        if order := columns.get("order"):
            cells["order"] = read_order(order._replace(cells=order.cells.filter(keep), rows=rows))
        blocks.append(_block(item.cells, number, rows, cells))
    return blocks


def _one_each(rows: pa.Table) -> pa.Table:
    """Of an item's rows at one time: the fullest, then the first by its cells, not by the file."""
    content = [name for name in rows.column_names if ":" in name]
    rows = rows.append_column("gaps", pa.array(-_filled([rows[name] for name in content])))
    rows = rows.sort_by([(name, "ascending") for name in ("id", "order", "gaps", *content)])
    _, item = number_by_text(rows["id"].chunks)
    return rows.filter(run_heads(item))


def _content_indices(table: Table, items: ItemsSpec) -> list[int]:
    return [table.index(name, f"data.items.{key}") for key, name in items.columns]


def _content(columns: Sequence[Column], items: ItemsSpec) -> dict[str, pa.Array]:
    pairs = zip(items.columns, columns, strict=True)
    return {f"{key}:{name}": content_cells(column, key, items) for (key, name), column in pairs}


def _block(ids: pa.Array, file: int, rows: np.ndarray, cells: dict[str, pa.Array]) -> pa.Table:
    places = {"file": np.full(len(ids), file, np.int32), "row": rows.astype(np.uint32)}
    return pa.table({"id": ids} | places | {"exists_from": np.full(len(ids), ALWAYS)} | cells)


def _filled(columns: Sequence[pa.Array]) -> np.ndarray:
    """[row]: how many of its cells hold a value."""
    return np.sum([np.asarray(pc.not_equal(cells, "")) for cells in columns], axis=0)
