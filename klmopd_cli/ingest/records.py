"""Formats whose records may nest: Parquet, JSON Lines and tables in memory."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import open_text
from klmopd_cli.ingest.tables import Batch, Table, matching_columns
from klmopd_cli.spec.data import Source

BATCH_ROWS = 1 << 16
SHAPE_LINES = 10_000  # JSON keys are learnt from this many lines
Records = Callable[[list[str]], Iterable[tuple[np.ndarray, pa.Table]]]  # by top-level columns


def open_parquet(path: Path, place: str, source: Source) -> Table:
    import pyarrow.parquet

    def records(keys: list[str]) -> Iterator[tuple[np.ndarray, pa.Table]]:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield from _numbered(file.iter_batches(BATCH_ROWS, columns=keys))

    return _flat_table(place, pyarrow.parquet.read_schema(path), records, source)


def open_frame(frame: Any, place: str, source: Source) -> Table:
    """An Arrow table or a pandas DataFrame."""
    if not isinstance(frame, pa.Table):
        columns = [_from_pandas(column) for _, column in frame.items()]
        frame = pa.table(columns, names=list(map(str, frame.columns)))

    def records(keys: list[str]) -> Iterator[tuple[np.ndarray, pa.Table]]:
        return _numbered(frame.select(keys).to_batches(BATCH_ROWS))

    return _flat_table(place, frame.schema, records, source)


def _from_pandas(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text mixed, as read_excel gives
        return pa.array(column.astype("string"), from_pandas=True)


def _numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[np.ndarray, pa.Table]]:
    done = 0
    for batch in batches:
        yield done + 1 + np.arange(len(batch)), pa.table(batch)
        done += len(batch)


def open_json_lines(path: Path, place: str, source: Source) -> Table:
    """Every value is read as text: a guessed type would round long IDs and swap day and month."""
    import duckdb

    def parsed(number: int, line: str) -> dict[str, Any]:
        try:
            if isinstance(record := json.loads(line, parse_int=str), dict):
                return record
        except ValueError:
            pass
        raise InputError(
            f"{place}, row {number}: {line.strip()[:60]!r} is not a JSON object. "
            "Write one whole object on each line"
        )

    def blocks() -> Iterator[list[tuple[int, str]]]:
        with open_text(path, source.encoding) as text:
            lines = (pair for pair in enumerate(text, 1) if not pair[1].isspace())
            while block := list(islice(lines, SHAPE_LINES)):
                yield block

    shape: Any = None
    for number, line in next(blocks()):
        shape = _widened(shape, parsed(number, line))
    shape = shape or {"": "VARCHAR"}
    database = duckdb.connect(config={"enable_external_access": False, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")

    def transformed(lines: list[str], keys: list[str]) -> pa.Table:
        database.register("lines", pa.table({"line": pa.array(lines, pa.large_string())}))
        wanted = json.dumps({key: shape[key] for key in keys})
        result = database.sql("SELECT json_transform(line, ?) FROM lines", params=[wanted])
        return pa.Table.from_struct_array(pa.table(result).column(0))

    def records(keys: list[str]) -> Iterator[tuple[np.ndarray, pa.Table]]:
        for block in blocks():
            try:
                table = transformed([line for _, line in block], keys)
            except duckdb.Error:
                for number, line in block:
                    parsed(number, line)
                raise
            yield np.array([number for number, _ in block]), table

    try:
        return _flat_table(place, transformed(["{}"], list(shape)).schema, records, source)
    except duckdb.Error as error:
        raise ValueError(error) from None


def _widened(shape: Any, value: Any) -> Any:
    """`shape`, in the notation of DuckDB's json_transform, grown to hold `value` too."""
    if isinstance(value, dict) and value:
        shape = shape if isinstance(shape, dict) else {}
        for key, each in value.items():
            shape[key] = _widened(shape.get(key), each)
    elif isinstance(value, list):
        shape = shape if isinstance(shape, list) else ["VARCHAR"]
        for each in value[:20]:
            shape[0] = _widened(shape[0], each)
    return shape or "VARCHAR"


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _flat_table(place: str, schema: pa.Schema, records: Records, source: Source) -> Table:
    """An object's fields become columns `parent.field`; each element of `nested` becomes a row."""
    lists = [f.name for f in schema if is_list(f.type) and pa.types.is_struct(f.type.value_type)]
    nested = None
    if source.nested:
        nested = next((lists[index] for index in matching_columns(lists, source.nested)), None)
        if nested is None and matching_columns(schema.names, source.nested):
            raise InputError(f"{place}: {source.nested!r} (data.nested) is not a list of records")
    columns = []  # each flat column's name, and the keys that lead to it
    for field in schema:
        if field.name == nested:
            columns += [(keys[-1], keys) for keys in _leaves(field.type.value_type, (nested,))]
        else:
            columns += [(".".join(keys), keys) for keys in _leaves(field.type, (field.name,))]

    def read(indices: list[int]) -> Iterator[Batch]:
        paths = [columns[index][1] for index in indices]
        for rows, table in records(list(dict.fromkeys(keys[0] for keys in paths))):
            tops = {name: table[name].combine_chunks() for name in table.column_names}
            if nested in tops:
                # A record with no elements stays as one row without an item, to be counted.
                sizes = pc.list_value_length(tops[nested]).fill_null(0).to_numpy()
                parent = np.repeat(np.arange(len(rows)), np.maximum(sizes, 1))
                element = pa.array(np.cumsum(sizes[parent] > 0) - 1, mask=sizes[parent] == 0)
                rows = rows[parent]
                for name, top in tops.items():
                    tops[name] = top.flatten().take(element) if name == nested else top.take(parent)
            yield (
                rows,
                [pc.struct_field(tops[top], rest) if rest else tops[top] for top, *rest in paths],
            )

    return Table(place, [name for name, _ in columns], read, lists=tuple(lists))


def _leaves(kind: pa.DataType, keys: tuple[str, ...]) -> list[tuple[str, ...]]:
    if not pa.types.is_struct(kind):
        return [keys]
    return [leaf for field in kind for leaf in _leaves(field.type, (*keys, field.name))]
