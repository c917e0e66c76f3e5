"""The `data.items` section that `klmopd init --items` proposes."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.init.item_columns import is_row_number, sort_columns
from klmopd_cli.ingest.init.roles import NAMES, name_rank
from klmopd_cli.ingest.init.sample import SAMPLE_COLUMNS, SAMPLE_ROWS, Profile
from klmopd_cli.ingest.init.writing import Noted
from klmopd_cli.ingest.item_cells import content_cells
from klmopd_cli.ingest.item_sources import ATTRIBUTES, log_parts, open_items, own_keys
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.ingest.sequences import open_sequences
from klmopd_cli.ingest.tables import Table, matching_columns, plain
from klmopd_cli.ingest.values import PANDAS_ID, as_ids
from klmopd_cli.spec.data import DataSpec, Objective, Source
from klmopd_cli.spec.items import LISTS, ItemsSpec
from klmopd_cli.spec.loading import CHOOSE, validate_section

LOG_BATCHES = 10  # about a million rows
STEADY = 0.5  # how much more often than by chance two users' rows of an item agree, up to 1


def propose_items(file: str, data: dict[str, Any], is_small: bool) -> tuple[dict, list[str]]:
    """The section's keys, and remarks for the user. `data` is as proposed, after `--set`."""
    given = data["items"] if isinstance(data.get("items"), dict) else {}
    log = validate_section(DataSpec, _first_choices(data | {"items": None}), "data")
    path = Path(file) if file == "-" else Path(file).absolute()
    return _section(path, log, _log_items(log, is_small), given)


def _first_choices(value: Any) -> Any:
    """Where the log's columns are still to be chosen, the likeliest stand in."""
    if not isinstance(value, dict):
        return [*map(_first_choices, value)] if isinstance(value, list) else value
    settled: dict[str, Any] = {}
    for key, each in value.items():
        if isinstance(each, dict) and CHOOSE in each:
            each = min(each[CHOOSE], key=[*settled.values(), *value.values()].__contains__)
        settled[key] = _first_choices(each)
    return settled


def _log_items(data: DataSpec, is_small: bool) -> pa.Array:
    """All of a small log's items, or those in the first rows of a large one."""
    if is_small:
        with suppress(InputError):  # the trial of the whole proposal reports it
            return read_log(data, {"any": Objective()})[0].item_ids
    if data.path and not data.has_times:
        table, source = open_sequences(data.path, data.sources[0]), data.sources[0]
    else:
        table, source = log_parts(data, ItemsSpec(path=data.path, text=("",)))[0]
    name = source.columns.item if source.columns else ""
    batches = islice(table.batches([table.index(name, "data.columns.item")]), LOG_BATCHES)
    return pa.chunked_array([as_ids(column) for (column,) in batches], "utf8").unique()


def _section(
    path: Path, data: DataSpec, log_items: pa.Array, given: dict[str, Any]
) -> tuple[dict, list[str]]:
    form = given | {"path": path, "time_format": None}  # its column is yet to be proposed
    items = validate_section(ItemsSpec, form, "--set data.items")
    keys: dict[str, Any] = {"path": str(path)}
    if parts := log_parts(data, items):
        table, source = parts[0]
        ids, columns = _properties(table, source, items)
    else:
        with own_keys():
            tables = (open_items(each, place, items) for place, each in find_files(path).items())
            table = next((each for each in tables if each.names), Table(str(path)))
            if table.names == ATTRIBUTES:
                return keys | given, []
            if not items.header and pc.is_in(pa.array(table.names, "utf8"), log_items).true_count:
                header = [f"column{index + 1}" for index in range(len(table.names))]
                return _section(path, data, log_items, given | {"header": header})
            columns = _profiles(table, items)
        ids = _ids(columns, data, log_items, items)
    note = f"guess: {ids[0].summary()}" if len(ids) == 1 else "put one in its place"
    keys["id"] = Noted(ids[0].name if len(ids) == 1 else {CHOOSE: [c.name for c in ids]}, [note])
    taken = [column.name for column in columns]
    taken = [taken[i] for _, name in items.columns for i in matching_columns(taken, name)]
    content, remarks = sort_columns([c for c in columns if c not in ids and c.name not in taken])
    if not items.has_content and content.keys().isdisjoint(LISTS):
        raise InputError(
            f"{table.place} has no column that describes an item; "
            "name one with --set data.items.text=NAME"
        )
    return keys | content | given, remarks


def _profiles(table: Table, items: ItemsSpec) -> list[Profile]:
    """A list's elements are parted as for categories."""
    names = list(table.names[:SAMPLE_COLUMNS])
    cells: dict[str, list[str]] = {name: [] for name in names if names.count(name) == 1}
    for batch in table.batches([names.index(name) for name in cells]) if cells else ():
        for column in batch:
            try:
                texts = content_cells(column, "categories", items)
            except InputError:  # such as a map, or an image's bytes
                texts = pa.repeat("", len(column.rows))
            cells[column.name] += pc.replace_substring_regex(texts, PANDAS_ID, r"\1").to_pylist()
        if len(cells[column.name]) >= SAMPLE_ROWS:
            break
    if not any(map(any, cells.values())):
        raise InputError(f"{table.place} has no items; give one row for each, with its ID")
    return [Profile(name, each) for name, each in cells.items()]


def _ids(
    columns: list[Profile], data: DataSpec, log_items: pa.Array, items: ItemsSpec
) -> list[Profile]:
    """By the share of the log's items. Row numbers can match as well, so names then decide."""
    if items.id:
        return [columns[Table(str(items.path), [c.name for c in columns]).index(items.id, "--set")]]
    shared = {c: pc.is_in(log_items, pa.array(list(c.counts), "utf8")).true_count for c in columns}
    likely = [column for column in columns if shared[column] >= max(shared.values()) / 2]
    likely = [c for c in likely if len(c.counts) > c.counts.total() / 2] or likely
    logged = {plain(source.columns.item) for source in data.sources if source.columns}
    return (
        [each for each in likely if plain(each.name) in logged]
        or [each for each in likely if name_rank(NAMES["item"][:1], each) == 0]
        or [each for each in likely if each.words == "id" or not is_row_number(each)]
        or likely
    )


def _properties(
    table: Table, source: Source, items: ItemsSpec
) -> tuple[list[Profile], list[Profile]]:
    """A log's item column, and the columns that go with the item and not with the row."""
    columns = {column.name: column for column in _profiles(table, items)}
    named = [(role, name) for role, name in source.columns or () if name]
    roles = {role: columns.pop(table.names[table.index(name, role)]) for role, name in named}
    order = np.argsort(pa.array(roles["item"].cells).dictionary_encode().indices, kind="stable")

    def as_before(column: Profile) -> np.ndarray:
        cells = np.array(column.cells, object)[order]
        return cells[1:] == cells[:-1]

    is_pair, properties = as_before(roles["item"]) & ~as_before(roles["user"]), []
    for column in columns.values():
        is_filled = np.array(column.cells, bool)[order]
        agree = as_before(column)[is_pair & is_filled[1:] & is_filled[:-1]]
        chance = sum((rows / column.counts.total()) ** 2 for rows in column.counts.values())
        if len(agree) and agree.mean() - chance > STEADY * (1 - chance):
            by_item = dict(zip(roles["item"].cells, column.cells, strict=True))
            properties.append(replace(column, cells=list(by_item.values())))
    return [roles["item"]], properties
