"""Formats whose records may nest: Parquet, JSON and tables in memory."""

import json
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
JSON_LINES = 10_000  # parsed at a time; the keys are learnt from the first of these blocks
Keys = tuple[str, ...]  # they lead from a record to one value
EACH = "[]"  # the second key, where the first leads to a list of records
Reader = Callable[[list[Keys], str | None], Iterable[Batch]]  # also takes the list to unnest


def _flat_table(place: str, leaves: Iterable[Keys], read: Reader, source: Source) -> Table:
    """An object's fields become columns `parent.field`; each element of `nested` becomes a row."""
    paths = list(leaves)
    lists = list(dict.fromkeys(keys[0] for keys in paths if EACH in keys))
    nested = next((lists[index] for index in matching_columns(lists, source.nested or EACH)), None)
    if not nested and matching_columns([keys[0] for keys in paths], source.nested or EACH):
        raise InputError(f"{place}: {source.nested!r} (data.nested) is not a list of records")
    paths = [keys for keys in paths if keys[0] not in lists or keys[:2] == (nested, EACH)]
    names = [keys[-1] if EACH in keys else ".".join(keys) for keys in paths]
    others = tuple(name for name in lists if name != nested)
    return Table(place, names, lambda at: read([paths[i] for i in at], nested), lists=others)


def open_parquet(path: Path, place: str, source: Source) -> Table:
    from pyarrow.parquet import ParquetFile, read_schema

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with ParquetFile(path) as file:
            yield from file.iter_batches(BATCH_ROWS, columns=names)

    return _arrow_table(place, read_schema(path), batches, source)


def open_frame(frame: Any, place: str, source: Source) -> Table:
    """An Arrow table or a pandas DataFrame."""
    if not isinstance(frame, pa.Table):
        columns = [_from_pandas(column) for _, column in frame.items()]
        frame = pa.Table.from_arrays(columns, names=list(map(str, frame.columns)))
    return _arrow_table(place, frame.schema, lambda _: frame.to_batches(BATCH_ROWS), source)


def _from_pandas(column: Any) -> pa.Array:
    try:
        return pa.array(column.values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text mixed, as read_excel gives
        return pa.array(column.astype("string"), from_pandas=True)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _arrow_table(place: str, schema: pa.Schema, batches: Callable, source: Source) -> Table:
    def leaves(kind: pa.DataType, keys: Keys) -> list[Keys]:
        if isinstance(kind, pa.StructType):
            return [leaf for field in kind for leaf in leaves(field.type, (*keys, field.name))]
        if len(keys) == 1 and is_list(kind) and isinstance(kind.value_type, pa.StructType):
            return leaves(kind.value_type, (*keys, EACH))
        return [keys]

    def read(paths: list[Keys], nested: str | None) -> Iterator[Batch]:
        names, done = list(dict.fromkeys(keys[0] for keys in paths)), 0
        inner = [[key for key in keys[1:] if key != EACH] for keys in paths]
        for batch in batches(names):
            rows, tops = done + 1 + np.arange(len(batch)), {n: batch.column(n) for n in names}
            done += len(batch)
            if nested in tops:
                # A record with no elements stays as one row without an item, to be counted.
                sizes = pc.list_value_length(tops[nested]).fill_null(0).to_numpy()
                parent = np.repeat(np.arange(len(rows)), np.maximum(sizes, 1))
                element = pa.array(np.cumsum(sizes[parent] > 0) - 1, mask=sizes[parent] == 0)
                rows = rows[parent]
                for name, top in tops.items():
                    tops[name] = top.flatten().take(element) if name == nested else top.take(parent)
            pairs = zip((tops[keys[0]] for keys in paths), inner, strict=True)
            yield rows, [pc.struct_field(top, keys) if keys else top for top, keys in pairs]

    return _flat_table(place, (k for f in schema for k in leaves(f.type, (f.name,))), read, source)


def open_json(path: Path, place: str, source: Source, is_one_list: bool) -> Table:
    """Numbers stay as typed: a guessed type would round long IDs, and join `1.10` to `1.1`."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    encoding = find_encoding(path, source.encoding)

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        with open_text(path, encoding) as text:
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

    def read(paths: list[Keys], nested: str | None) -> Iterator[Batch]:
        remaining = records()
        while block := list(islice(remaining, JSON_LINES)):
            rows, tops = np.array([number for number, _ in block]), [top for _, top in block]
            lists = [top.get(nested) or [None] for top in tops] if nested else [[None]] * len(tops)
            parent = np.repeat(np.arange(len(rows)), [len(each) for each in lists])
            elements = [element for each in lists for element in each]
            columns = [
                _texts(elements, keys[2:]) if EACH in keys else _texts(tops, keys).take(parent)
                for keys in paths
            ]
            yield rows[parent], columns

    first = (keys for _, top in islice(records(), JSON_LINES) for keys in _json_leaves(top, ()))
    return _flat_table(place, dict.fromkeys(first), read, source)


def _json_leaves(value: Any, keys: Keys) -> list[Keys]:
    if isinstance(value, dict):
        return [leaf for key, each in value.items() for leaf in _json_leaves(each, (*keys, key))]
    if isinstance(value, list) and len(keys) == 1 and any(isinstance(v, dict) for v in value[:20]):
        return [leaf for each in value[:20] for leaf in _json_leaves(each or {}, (*keys, EACH))]
    return [keys]


def _texts(values: list[Any], keys: Keys) -> pa.Array:
    for key in keys:
        values = [value.get(key) if isinstance(value, dict) else None for value in values]
    try:
        return pa.array(values, pa.string())
    except (pa.ArrowException, UnicodeError):  # true, a list, or half of a surrogate pair
        texts = [v if isinstance(v, str | None) else json.dumps(v).replace('"', "") for v in values]
        return pa.array([text and text.encode(errors="backslashreplace") for text in texts], "utf8")
