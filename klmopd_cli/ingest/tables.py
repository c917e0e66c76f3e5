"""What every format is read as: named columns, in batches of numbered rows."""

import difflib
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import explained
from klmopd_cli.spec.data import Source

Batch = tuple[np.ndarray, list[pa.Array]]  # the rows' numbers in the file, and their columns
HEAD_ROWS = 200  # the header is sought among these


class Column(NamedTuple):
    cells: pa.Array
    rows: np.ndarray  # their numbers in the file
    place: str
    name: str

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Names the first bad row. `{}` in `problem` stands for its cell."""
        if bad.any():
            first = int(bad.argmax())
            if "{}" in problem:
                value = self.cells[first].cast(pa.string()).as_py()
                problem = problem.replace("{}", repr(value[:60]) if value else "an empty cell", 1)
            raise InputError(f"{self.place}, row {self.rows[first]}: {problem}")


@dataclass(frozen=True)
class Table:
    place: str
    names: Sequence[str] = ()  # none, if the file is empty
    read: Callable[[list[int]], Iterable[Batch]] = lambda _: ()  # takes the columns' indices
    separator: str = ""
    lists: tuple[str, ...] = ()  # columns that hold lists of records, and are not unnested
    constants: dict[int, str] = field(default_factory=dict)  # columns that the file does not hold

    def batches(self, indices: Sequence[int]) -> Iterator[list[Column]]:
        stored = [index for index in dict.fromkeys(indices) if index not in self.constants]
        with explained(self.place):
            for rows, arrays in self.read(stored):
                cells = dict(zip(stored, arrays, strict=True))
                cells |= {i: pa.repeat(text, len(rows)) for i, text in self.constants.items()}
                if len(rows):
                    yield [Column(cells[i], rows, self.place, self.names[i]) for i in indices]

    @property
    def fits_header(self) -> bool:
        """False if `data.header` names more or fewer columns than the file has."""
        return "#1" not in self.names[:1]

    def index(self, name: str, key: str) -> int:
        """Where the column is that the spec names under `key`."""
        found = matching_columns(self.names, name)
        if len(found) > 1:
            raise InputError(f"{self.place} has {len(found)} columns named {name!r}; rename one")
        if not found:
            hint = "".join(f". For fields of {each!r}, set data.nested" for each in self.lists)
            raise InputError(
                f"{self.place} has no column {name!r} ({key}). {choices(name, self.names)}{hint}"
            )
        return found[0]


def matching_columns(names: Sequence[str], name: str) -> list[int]:
    exact = [index for index, each in enumerate(names) if each == name]
    return exact or [index for index, each in enumerate(names) if plain(each) == plain(name)]


@lru_cache(1024)
def plain(name: str) -> str:
    """A column's name without its case, its spacing, or RecBole's `:type`."""
    return re.sub(r"[\s_\ufeff-]+|:(token|float)(_seq)?\s*$", "", name.casefold())


def choices(name: str, names: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(name, names, 1)
    listed = ", ".join(repr(each[:40]) for each in names[:30]) + (", ..." if names[30:] else "")
    return f"Did you mean {nearest[0]!r}? It has {listed}" if nearest else f"It has {listed}"


def named_header(rows: Sequence[Sequence[str]], source: Source) -> int | None:
    """The first row that holds the columns which the spec names."""
    if source.columns is None or source.header:
        return None
    wanted = {*map(plain, source.columns.required)}
    return next((index for index, row in enumerate(rows) if wanted <= {*map(plain, row)}), None)


def header_of(rows: Sequence[Sequence[str]], source: Source) -> tuple[list[str], int]:
    """The columns' names, and how many rows come before the first row of data."""
    index = named_header(rows, source)
    if index is None:  # a title or a note above a table fills few of its cells
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        usual = statistics.median_high(filter(None, filled))
        index = next(i for i, n in enumerate(filled) if n >= max(min(3, usual), 0.6 * usual))
        if index and [bool(cell) for cell in rows[index - 1]] == [False, True, True]:
            index -= 1  # pandas gives its row numbers no name
    names = [cell.strip() for cell in rows[index]]
    if not source.header:
        return names, index + 1
    # If `data.header` does not fit the file, the columns are only numbered: see `fits_header`.
    unnamed = [f"#{number + 1}" for number in range(len(names))]
    fits = len(names) >= len(source.header) and not any(names[len(source.header) :])
    return [*source.header, *unnamed[len(source.header) :]] if fits else unnamed, index
