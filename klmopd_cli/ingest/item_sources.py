"""Opens the files behind `data.items.path`, and tells whether they are the log's own."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.item_tables import ITEM
from klmopd_cli.ingest.keyed_lists import open_keyed_lists
from klmopd_cli.ingest.parts import find_parts, open_part
from klmopd_cli.ingest.tables import Table, choices, matching_columns, plain
from klmopd_cli.spec.data import Columns, DataSpec, Source
from klmopd_cli.spec.items import ItemsSpec

ATTRIBUTES = ("item", "attributes")  # the columns that `{item: [attributes]}` is read as


def log_parts(data: DataSpec, items: ItemsSpec) -> list[tuple[Table, Source]]:
    """The files of the log that `items` names; none if it names a table of its own."""
    is_whole_log = items.path in (None, data.path)
    named = {file.resolve() for file in find_files(items.path).values()} if items.path else set()
    parts = []
    for source, files in [(s, find_parts(s.path, [s])) for s in data.sources if s.path]:
        for place, file in files.items():
            if is_whole_log or file.resolve() in named:
                if not data.has_times:
                    raise InputError(
                        f"{place} holds sequences, which say nothing of what an item is. Give "
                        "data.items.path (or --items) another file, such as {item: [attributes]}"
                    )
                table = open_part(file, place, source)
                with own_keys():  # another sheet of the log's workbook is a table of its own
                    if not items.sheet or table.names == open_items(file, place, items).names:
                        parts.append((table, source))
    return [(table, source) for table, source in parts if table.names]


def open_items(path: Path, place: str, items: ItemsSpec) -> Table:
    if keyed := open_keyed_lists(path, place, ATTRIBUTES, items.encoding):
        return keyed
    source = Source(header=items.header, sheet=items.sheet, encoding=items.encoding)
    if names := [name for name in (items.id, *(name for _, name in items.columns)) if name]:
        # The openers find the sheet, the separator and the header by these columns.
        sought = Columns.model_construct(user=names[0], item=names[0], time=names[-1])
        source = source.model_copy(update={"columns": sought})
    table = open_part(path, place, source)
    if items.header and not table.fits_header:
        raise InputError(
            f"{place} has {len(table.names)} columns, but data.items.header names "
            f"{len(items.header)}"
        )
    return replace(table, lists=())  # `data.nested` is no remedy here


def id_index(table: Table, data: DataSpec, items: ItemsSpec) -> int:
    """Unless it is stated: the column named as the log's item is, or the one named like an ID."""
    if items.id:
        return table.index(items.id, "data.items.id")
    named = {source.columns.item for source in data.sources if source.columns}
    found = [index for name in named for index in matching_columns(table.names, name)]
    found = found or [i for i, n in enumerate(table.names) if re.fullmatch(f"id|{ITEM}", plain(n))]
    if len(found) != 1:
        raise InputError(
            f"{table.place}: name its column of item IDs in data.items.id. "
            f"{choices('', table.names)}"
        )
    return found[0]


@contextmanager
def own_keys() -> Iterator[None]:
    """The readers' messages name the log's keys; this makes them the item table's."""
    try:
        yield
    except InputError as error:
        keys = r"\bdata\.(?=(decimal|encoding|sheet|time_format)\b)"
        raise InputError(re.sub(keys, "data.items.", str(error))) from None
