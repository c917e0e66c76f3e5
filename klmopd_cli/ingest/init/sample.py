"""A file's first rows, and what they show of each column."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_encoding
from klmopd_cli.ingest.formats import PARQUET, WORKBOOKS, magic_of
from klmopd_cli.ingest.parts import open_part
from klmopd_cli.ingest.tables import Column, Table
from klmopd_cli.ingest.times import TIME_CELL, UNREADABLE, read_times
from klmopd_cli.ingest.values import PANDAS_ID, as_text, dictionary_of, parse_numbers
from klmopd_cli.spec.data import Source

SAMPLE_ROWS = 100_000
SAMPLE_COLUMNS = 256
TIME_CELLS = 200  # parsed, to tell whether a column holds times
NULL_WORDS = {"na", "n/a", "#n/a", "nan", "null", "none", "\\n", "<na>", "(not set)", "undefined"}
# As Unix times, numbers outside 1973 to 2100 are more likely IDs or amounts.
LIKELY_TIMES = 1e14, 4.1e15


def words_of(name: str) -> str:
    """`fullVisitorId` and `full_visitor_id:token` are both `full visitor id`."""
    name = re.sub(r":(token|float)(_seq)?$|\s*[(\[].*[)\]]$", "", name)
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    cells: list[str]

    @cached_property
    def words(self) -> str:
        return words_of(self.name)

    @cached_property
    def counts(self) -> Counter[str]:
        """Of the cells that hold a value."""
        counts = Counter(self.cells)
        return Counter({c: n for c, n in counts.items() if c and c.lower() not in NULL_WORDS})

    @cached_property
    def filled(self) -> float:
        return self.counts.total() / max(len(self.cells), 1)

    @cached_property
    def numbers(self) -> np.ndarray:
        """[row] float64, NaN where there is no number, by the decimal mark that reads more."""
        texts, (index,) = dictionary_of([pa.array(self.cells, pa.string())])
        readings = [parse_numbers(texts, mark, "", "") for mark in ".,"]
        return min(readings, key=lambda each: np.isnan(each).sum())[index]

    @cached_property
    def times(self) -> np.ndarray | None:
        """Microseconds for some rows spread over the sample, if most of its values are times."""
        cells = pa.array(self.cells[:: 1 + len(self.cells) // TIME_CELLS], pa.string())
        filled = sum(cell in self.counts for cell in cells.to_pylist())
        for form in (None, "day-first", "month-first"):
            try:
                times = next(read_times([cells], form, ""), np.empty(0))
            except InputError:  # the order of day and month is in doubt
                continue
            likely = (times > LIKELY_TIMES[0]) & (times < LIKELY_TIMES[1])
            return np.where(likely, times, UNREADABLE) if likely.sum() > filled / 2 else None
        return None

    def summary(self) -> str:
        shown = ", ".join(cell[:36] for cell in list(self.counts)[:3])
        empty = f", {1 - self.filled:.0%} empty" if self.filled < 0.995 else ""
        return f"{len(self.counts):,} distinct{empty}: {shown}"


@dataclass(frozen=True)
class Sample:
    path: Path
    columns: dict[str, Profile]
    form: dict[str, Any]  # the keys that it takes to read the file
    separator: str

    def encoding(self, stated: str) -> str:
        is_text = magic_of(self.path) not in (PARQUET, *WORKBOOKS)
        return find_encoding(self.path, stated) if is_text else stated


def open_guessing(path: Path, place: str, source: Source) -> tuple[Table, dict[str, Any]]:
    """Also finds what `source` may not say: a list of nested records, or the lack of a header."""
    table, form = open_part(path, place, source), dict[str, Any]()
    named = [n for n in table.lists if re.search("item|product|event|seq|line|row", n.lower())]
    named.sort(key=lambda name: not re.search("item|product", name.lower()))
    if table.lists and not source.nested and (named or len(table.names) < 3):
        form["nested"] = (named or table.lists)[0]
    elif not source.header and any(map(TIME_CELL.match, table.names)):
        width = len(table.names) - len(table.constants)
        form["header"] = [f"column{index + 1}" for index in range(width)]
    return open_part(path, place, source.model_copy(update=form)) if form else table, form


def sample_of(path: Path, place: str, source: Source) -> Sample:
    table, form = open_guessing(path, place, source)
    names = list(table.names[:SAMPLE_COLUMNS])
    cells: dict[str, list[str]] = {name: [] for name in names if names.count(name) == 1}
    for batch in table.batches([names.index(name) for name in cells]) if cells else ():
        for column in batch:
            cells[column.name] += _texts(column)
        if len(cells[column.name]) >= SAMPLE_ROWS:
            break
    columns = {name: Profile(name, each) for name, each in cells.items()}
    return Sample(path, columns, form, table.separator)


def _texts(column: Column) -> list[str]:
    try:
        return pc.replace_substring_regex(as_text(column), PANDAS_ID, r"\1").to_pylist()
    except InputError:  # lists, or prose too long for any role
        return [""] * len(column.rows)
