"""Formats whose records may nest: Parquet, JSON and tables in memory."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_encoding, open_text
from klmopd_cli.ingest.tables import Batch, Table, matching_columns
from klmopd_cli.spec.data import Source

BATCH_ROWS = 1 << 16
SHAPE_LINES = 10_000  # JSON keys are learnt from this many lines, which also make a batch
PARSED_LINES = 32  # converted together: so few stay in the processor's cache, which is faster
Keys = tuple[str, ...]  # the path from a record to one value
EACH = "[]"  # in a path, stands for each element of a list of records
Records = Callable[[list[Keys]], Iterable[tuple[np.ndarray, pa.RecordBatch]]]  # with their rows


def _flat_table(place: str, leaves: list[Keys], records: Records, source: Source) -> Table:
    """An object's fields become columns `parent.field`; each element of `nested` becomes a row."""
    lists = list(dict.fromkeys(keys[0] for keys in leaves if EACH in keys))
    nested = next((lists[index] for index in matching_columns(lists, source.nested or EACH)), None)
    if not nested and matching_columns([keys[0] for keys in leaves], source.nested or EACH):
        raise InputError(f"{place}: {source.nested!r} (data.nested) is not a list of records")
    leaves = [keys for keys in leaves if keys[0] not in lists or keys[:2] == (nested, EACH)]

    def read(indices: list[int]) -> Iterator[Batch]:
        paths = [[key for key in leaves[index] if key != EACH] for index in indices]
        for rows, batch in records([leaves[index] for index in indices]):
            tops = {top: batch.column(top) for top, *_ in paths}
            if nested in tops:
                parent, element = unnested(tops[nested])
                rows = rows[parent]
                for name, top in tops.items():
                    tops[name] = top.flatten().take(element) if name == nested else top.take(parent)
            yield rows, [pc.struct_field(tops[t], rest) if rest else tops[t] for t, *rest in paths]

    names = [keys[-1] if EACH in keys else ".".join(keys) for keys in leaves]
    return Table(place, names, read, lists=tuple(name for name in lists if name != nested))


def unnested(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """For a row of each element: its list, and its place in `lists.flatten()`.

    An empty list stays as one row with no element, so that it is counted.
    """
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    parent = np.repeat(np.arange(len(lists)), np.maximum(sizes, 1))
    return parent, pa.array(np.cumsum(sizes[parent] > 0) - 1, mask=sizes[parent] == 0)


def open_parquet(path: Path, place: str, source: Source) -> Table:
    from pyarrow.parquet import ParquetFile, read_schema

    def records(paths: list[Keys]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        with ParquetFile(path) as file:
            yield from _numbered(file.iter_batches(BATCH_ROWS, columns=[*{p[0] for p in paths}]))

    return _flat_table(place, _leaves(read_schema(path)), records, source)


def open_frame(frame: Any, place: str, source: Source) -> Table:
    """An Arrow table or a pandas DataFrame."""
    if not isinstance(frame, pa.Table):
        columns = [_from_pandas(column) for _, column in frame.items()]
        frame = pa.Table.from_arrays(columns, names=list(map(str, frame.columns)))
    batches = frame.to_batches(BATCH_ROWS)
    return _flat_table(place, _leaves(frame.schema), lambda _: _numbered(batches), source)


def _from_pandas(column: Any) -> pa.Array:
    try:
        return pa.array(column.values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text mixed, as read_excel gives
        return pa.array(column.astype("string"), from_pandas=True)


def _numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
    done = 0
    for batch in batches:
        yield done + 1 + np.arange(len(batch)), batch
        done += len(batch)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _leaves(kind: pa.Schema | pa.DataType, keys: Keys = ()) -> list[Keys]:
    if isinstance(kind, pa.Schema | pa.StructType):
        return [leaf for field in kind for leaf in _leaves(field.type, (*keys, field.name))]
    if len(keys) == 1 and is_list(kind) and isinstance(kind.value_type, pa.StructType):
        return _leaves(kind.value_type, (*keys, EACH))
    return [keys]


def open_json(path: Path, place: str, source: Source, is_one_list: bool) -> Table:
    """Numbers stay as typed: a guessed type would round long IDs, and join `1.10` to `1.1`."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode

    def parsed() -> Iterator[tuple[int, dict[str, Any]]]:
        with open_text(path, find_encoding(path, source.encoding)) as text:
            for number, line in enumerate(decode(text.read()) if is_one_list else text, 1):
                try:
                    record = line if is_one_list else decode(line)
                except ValueError:
                    record = None
                if isinstance(record, dict):
                    yield number, record
                elif str(line).strip():
                    raise InputError(
                        f"{place}, row {number}: {str(line).strip()[:60]!r} is not a JSON object. "
                        "Write one whole object on each line"
                    )

    def records(paths: list[Keys]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        kind, lines = _text_type(paths), parsed()
        groups = (_converted(g, kind) for g in iter(lambda: [*islice(lines, PARSED_LINES)], []))
        while block := list(islice(groups, SHAPE_LINES // PARSED_LINES)):
            rows, arrays = zip(*block, strict=True)
            yield np.concatenate(rows), pa.RecordBatch.from_struct_array(pa.concat_arrays(arrays))

    first = (keys for _, top in islice(parsed(), SHAPE_LINES) for keys in _json_leaves(top))
    return _flat_table(place, list(dict.fromkeys(first)), records, source)


def _json_leaves(value: Any, keys: Keys = ()) -> list[Keys]:
    if isinstance(value, dict):
        return [leaf for key, each in value.items() for leaf in _json_leaves(each, (*keys, key))]
    if isinstance(value, list) and len(keys) == 1 and any(isinstance(v, dict) for v in value[:20]):
        return [leaf for each in value[:20] for leaf in _json_leaves(each or {}, (*keys, EACH))]
    return [keys]


def _text_type(paths: list[Keys]) -> pa.DataType:
    """The Arrow type of a record that has text at the end of each of these paths."""
    keys = dict.fromkeys(path[0] for path in paths if path)
    inner = {key: _text_type([path[1:] for path in paths if path[:1] == (key,)]) for key in keys}
    return pa.list_(inner[EACH]) if EACH in inner else pa.struct(inner) if inner else pa.string()


def _converted(lines: list[tuple[int, Any]], kind: pa.DataType) -> tuple[list[int], pa.Array]:
    rows, records = [row for row, _ in lines], [record for _, record in lines]
    try:
        return rows, pa.array(records, kind)
    except (pa.ArrowException, TypeError, ValueError):  # true, a list, or half a surrogate pair
        return rows, pa.array([_conformed(record, kind) for record in records], kind)


def _conformed(value: Any, kind: pa.DataType) -> Any:
    """`value` in the shape of `kind`: as text where text is due, and missing if it cannot fit."""
    if isinstance(kind, pa.StructType) and isinstance(value, dict):
        return {field.name: _conformed(value.get(field.name), field.type) for field in kind}
    if is_list(kind) and isinstance(value, list):
        return [_conformed(each, kind.value_type) for each in value]
    if value is None or kind != pa.string():
        return None
    if not isinstance(value, str):  # numbers were decoded as text, so they lose their quotes
        value = re.sub(r'"(-?\d[-+.\deE]*)"', r"\1", json.dumps(value, ensure_ascii=False))
    return value.encode(errors="backslashreplace")
