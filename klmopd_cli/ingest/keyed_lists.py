"""One JSON object of `{key: [values]}`, as papers ship users' items and items' semantic IDs."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import HEAD_BYTES, explained, find_encoding, open_text
from klmopd_cli.ingest.tables import Table

OPENING = r'\s*\{\s*"[^"]*"\s*:\s*(\[\s*[^\s{]|"<)'  # a list of values, or tokens such as <a_1>
SECOND_OBJECT = r"\}\s*\{"


def open_keyed_lists(
    path: Path, place: str, names: tuple[str, str], encoding: str = "utf-8"
) -> Table | None:
    """A row for each key, with its list of texts. None for a file of any other form."""
    with explained(place):
        with open_text(path, find_encoding(path, encoding, HEAD_BYTES), "replace") as text:
            head = text.read(HEAD_BYTES)
        if not re.match(OPENING, head) or re.search(SECOND_OBJECT, head):
            return None
        with open_text(path, find_encoding(path, encoding)) as text:
            # As pairs, so that a repeated key is not lost; and numbers stay as typed.
            pairs = json.load(text, parse_int=str, parse_float=str, object_pairs_hook=tuple)
        lists = [[each] if isinstance(each, str) and "<" in each else each for _, each in pairs]
        for (key, _), values in zip(pairs, lists, strict=True):
            if not isinstance(values, list) or not all(isinstance(v, str) for v in values):
                raise InputError(
                    f"{place}: {names[0]} {key[:60]!r} should have a flat list of numbers or "
                    'texts, as in {"7": [4, 8, 15]}'
                )
        columns = [pa.array([key for key, _ in pairs]), pa.array(lists, pa.list_(pa.string()))]
    rows = 1 + np.arange(len(pairs))
    return Table(place, names, lambda indices: [(rows, [columns[index] for index in indices])])
