"""What every format is read as: named columns, in batches of numbered rows."""

import difflib
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from klmopd_cli.errors import InputError
from klmopd_cli.spec.data import Source

Batch = tuple[np.ndarray, list[pa.Array]]  # the rows' numbers in the file, and their columns
HEAD_ROWS = 200  # the header is sought among these


@dataclass(frozen=True)
class Table:
    place: str
    names: list[str]  # none, if the file is empty
    read: Callable[[list[int]], Iterator[Batch]]  # takes the indices of the columns wanted
    separator: str = ""
    lists: tuple[str, ...] = ()  # columns that hold lists of records

    def index(self, name: str, key: str) -> int:
        """Where the column is that the spec names under `key`."""
        found = matching_columns(self.names, name)
        if len(found) > 1:
            raise InputError(f"{self.place} has {len(found)} columns named {name!r}; rename one")
        if not found:
            hint = "".join(
                f". For fields of {n!r}, set data.nested" for n in self.lists if n in self.names
            )
            raise InputError(
                f"{self.place} has no column {name!r} ({key}). {choices(name, self.names)}{hint}"
            )
        return found[0]


def matching_columns(names: Sequence[str], name: str) -> list[int]:
    exact = [index for index, each in enumerate(names) if each == name]
    return exact or [index for index, each in enumerate(names) if plain(each) == plain(name)]


def plain(name: str) -> str:
    """A column's name without its case, its spacing, or RecBole's `:type`."""
    return re.sub(r"[\s_-]+|:(token|float)(_seq)?\s*$", "", name.casefold())


def choices(name: str, names: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(name, names, 1)
    listed = ", ".join(f"{each[:40]!r}" for each in names[:30]) + ", ..." * (len(names) > 30)
    return f"Did you mean {nearest[0]!r}? It has {listed}" if nearest else f"It has {listed}"


def named_header(rows: Sequence[Sequence[str]], source: Source) -> int | None:
    """The first row that holds the columns which the spec names."""
    if source.columns is None or source.header:
        return None
    wanted = {plain(getattr(source.columns, role)) for role in ("user", "item", "time")}
    return next((index for index, row in enumerate(rows) if wanted <= {*map(plain, row)}), None)


def first_full_row(rows: Sequence[Sequence[str]]) -> int:
    """A title or a note above a table fills few of its cells."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = statistics.median_high(filter(None, filled))
    return next(index for index, n in enumerate(filled) if n >= max(min(3, usual), 0.6 * usual))


def header_of(rows: Sequence[Sequence[str]], source: Source) -> tuple[list[str], int]:
    """The columns' names, and how many rows come before the first row of data."""
    index = named_header(rows, source)
    index = first_full_row(rows) if index is None else index
    names = [cell.strip() for cell in rows[index]]
    if not source.header:
        return names, index + 1
    # As many names as the row has cells, so that a file of another shape lacks a column.
    unnamed = [f"column {number + 1}" for number in range(len(names))]
    fits = len(names) >= len(source.header) and not any(names[len(source.header) :])
    return [*source.header, *unnamed[len(source.header) :]] if fits else unnamed, index
