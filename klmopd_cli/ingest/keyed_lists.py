"""One JSON object of `{key: [values]}`, as papers ship sequences, attributes and semantic IDs."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import explained, find_encoding, head_of, open_text
from klmopd_cli.ingest.formats import PARQUET, WORKBOOKS, magic_of
from klmopd_cli.ingest.records import BATCH_ROWS
from klmopd_cli.ingest.tables import Batch, Table

# The first key has a list of values, tokens such as <a_1>, or null.
OPENING = r'\s*\{\s*"[^"]*"\s*:\s*(\[\s*[^\s{]|"<|null)'
JSON_LINES = r"\}\s*[\r\n]\s*\{"
# As pairs, so that a repeated key is not lost. Numbers stay as typed, and NaN is no value.
DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=sys.intern, parse_float=str, parse_constant=lambda _: None
)


def open_keyed_lists(
    path: Path, place: str, names: tuple[str, str], encoding: str = "utf-8"
) -> Table | None:
    """A row for each key, with its list of texts. None for a file of any other form."""
    with explained(place):
        if magic_of(path) in (PARQUET, *WORKBOOKS):
            return None
        head = head_of(path, encoding)
    if not re.match(OPENING, head) or re.search(JSON_LINES, head):
        return None

    def as_list(key: str, value: object) -> list[object]:
        values = value if isinstance(value, list) else [] if value is None else [value]
        if not all(each is None or isinstance(each, str) for each in values):
            raise InputError(
                f"{place}: {names[0]} {key[:60]!r} should have a flat list of numbers or texts, "
                'as in {"7": [4, 8, 15]}'
            )
        return values

    def read(indices: list[int]) -> Iterator[Batch]:
        with open_text(path, find_encoding(path, encoding)) as text:
            pairs = DECODER.decode(text.read())
        for start in range(0, len(pairs), BATCH_ROWS):
            some = pairs[start : start + BATCH_ROWS]
            lists = pa.array([as_list(*pair) for pair in some], pa.list_(pa.string()))
            columns = [pa.array([key for key, _ in some]), lists]
            yield start + 1 + np.arange(len(some)), [columns[index] for index in indices]

    return Table(place, names, read)
