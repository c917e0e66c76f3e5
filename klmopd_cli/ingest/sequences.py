"""The files that papers ship, which have each user's items in order, and no times."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import (
    explained,
    find_encoding,
    find_files,
    head_of,
    open_text,
)
from klmopd_cli.ingest.formats import PARQUET, WORKBOOKS, magic_of, open_table
from klmopd_cli.ingest.item_tables import ITEM, TOKEN
from klmopd_cli.ingest.keyed_lists import open_keyed_lists
from klmopd_cli.ingest.records import is_list, unnested
from klmopd_cli.ingest.tables import HEAD_ROWS, Batch, Column, Table, choices, plain
from klmopd_cli.ingest.values import as_text
from klmopd_cli.spec.data import Source

# The names that a header may give the columns.
USER = r"(user|customer|reviewer|visitor|session)(id)?|uid"
ITEM_LIST = r"items|item(id)?(s|list|seq|sequence)|seq|sequence|history"
TIME = r".*(time|date).*|ts|day|pos|position|order|step"

BETWEEN_IDS = r"""[,;|"'\[\]]|::"""  # beside white space
BLOCK_CHARACTERS = 4 << 20
HAS_TIMES = "If the rows have times, `klmopd init LOG` proposes a spec that uses them"


def open_sequences(path: Path, source: Source) -> Table:
    """A row for each item, whose time is its number in the file."""
    (place, file), *others = find_files(path).items()
    if others:
        raise InputError(f"{path} holds {1 + len(others)} files; the sequences preset reads one")
    return item_rows(open_users(file, place, source), source)


def open_users(path: Path, place: str, source: Source) -> Table:
    """A table with a column of users, and one of items or lists of items."""
    with explained(place):
        if magic_of(path) in (PARQUET, *WORKBOOKS):
            return open_table(path, place, source)
        if keyed := open_keyed_lists(path, place, ("user", "items"), source.encoding):
            return keyed
        head = head_of(path, source.encoding)
        if "\0" in head:
            raise UnicodeError
    if re.match(r"\s*[\[{]", head):
        return open_table(path, place, source)
    if re.search(r'\{\s*"', head):
        raise InputError(f"{place} looks like JSON below some other text; remove that text")
    lines, (user, item, items) = re.split("\r\n?|\n", head)[:HEAD_ROWS], _names(source)
    for number, line in enumerate(lines, 1):
        cells = re.split(r"[,;|\t]|::" if re.search(r"[,;|\t]|::", line) else " ", line)
        names = " ".join(filter(None, (plain(cell.strip("#\"' ")) for cell in cells)))
        if re.fullmatch(f"({user}) ({items})", names):
            return _open_lines(path, place, source, skip=number)
        if all(re.search(f"(^| )({each})( |$)", names) for each in (user, f"{item}|{items}")):
            return open_table(path, place, source)
    _refuse_title(lines, place)
    return _open_lines(path, place, source, skip=0)


def _names(source: Source) -> tuple[str, str, str]:
    """Patterns for the columns of users, items and lists of items."""
    user, item, _ = source.columns.required if source.columns else ("user", "item", "")
    return f"{re.escape(plain(user))}|{USER}", f"{re.escape(plain(item))}|{ITEM}", ITEM_LIST


def _refuse_title(lines: list[str], place: str) -> None:
    """A word on the first line, where the IDs below have digits, would be read as an ID."""
    filled = [line for line in lines if re.search(r"\w", line) and not line.startswith("#")]
    worded = [bool(re.search(r"(^|[\s,;|\"])[^\W\d]{2,}($|[\s,;|\":])", line)) for line in filled]
    if len(worded) > 2 and worded[0] and not any(worded[len(worded) // 2 :]):
        raise InputError(
            f"{place}: the first line, {filled[0][:60]!r}, could be a title or a user's items. "
            "Remove it or start it with #, or put the header `user items` above the first user"
        )


def _open_lines(path: Path, place: str, source: Source, skip: int) -> Table:
    def read(_: list[int]) -> Iterator[Batch]:
        with open_text(path, find_encoding(path, source.encoding)) as text:
            done = len(list(islice(text, skip)))
            while block := text.readlines(BLOCK_CHARACTERS):
                lines = pc.utf8_ltrim(pa.array(block), " \ufeff")
                ids = _split(lines)
                kept = (np.diff(ids.offsets) > 0) & ~np.asarray(pc.starts_with(lines, "#"))
                lines, ids = lines.filter(kept), ids.filter(kept)
                no_user = pc.match_substring_regex(lines, r"^[,;|\t]")
                users = pc.if_else(no_user, "", pc.list_element(ids, 0))
                items = pc.if_else(no_user, ids, pc.list_slice(ids, 1))
                yield done + 1 + np.flatnonzero(kept), [users, items]
                done += len(block)

    return Table(place, ("user", "items"), read)


def _split(texts: pa.Array) -> pa.ListArray:
    spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, BETWEEN_IDS, " "))
    none = pa.scalar([], pa.list_(pa.string()))
    return pc.utf8_split_whitespace(pc.if_else(pc.equal(spaced, ""), None, spaced)).fill_null(none)


def item_rows(table: Table, source: Source) -> Table:
    if not table.names or source.columns is None:
        return table
    indices = _user_and_item(table, source)
    holds_lists = bool(re.fullmatch(ITEM_LIST, plain(table.names[indices[1]])))

    def read(wanted: list[int]) -> Iterator[Batch]:
        done, form = 0, _OneForm()
        for users, items in table.batches(indices):
            cells, parent = items.cells, np.arange(len(users.rows))
            if holds_lists and cells.type in (pa.string(), pa.large_string()):
                cells = _split(cells.cast(pa.string()))
            if is_list(cells.type):
                form.check(users, pc.list_value_length(cells).fill_null(0).to_numpy())
                parent, element = unnested(cells)
                cells = cells.flatten().take(element)
            rows = users.rows[parent]
            texts = as_text(items._replace(cells=cells, rows=rows))
            if re.match(TOKEN, texts[0].as_py()):
                raise InputError(f"{table.place} holds semantic IDs; name it in tokenizer.ids")
            # An empty line gets no time either, so that it is not counted as a row.
            time = pa.array(done + np.arange(len(rows)), mask=np.asarray(pc.equal(texts, "")))
            columns = [users.cells.take(parent), cells, time]
            # Files joined end to end repeat their header.
            kept = np.asarray(pc.not_equal(texts, items.name))
            kept |= ~np.asarray(pc.ends_with(as_text(users), users.name))[parent]
            yield rows[kept], [columns[index].filter(kept) for index in wanted]
            done += len(rows)

    return Table(table.place, source.columns.required, read)


def _user_and_item(table: Table, source: Source) -> list[int]:
    names, (user, item, items) = [plain(name) for name in table.names], _names(source)
    indices = []
    for role, pattern in (("user", user), ("item", f"{item}|{items}")):
        stated = plain(getattr(source.columns, role))
        found = [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]
        found = [index for index in found if names[index] == stated] or found
        if len(found) != 1:
            raise InputError(
                f"{table.place} needs one column of {role}s. {choices(role, table.names)}. "
                f"Call it `{role}`, or name it in data.columns.{role}"
            )
        indices += found
    for index, name in enumerate(names):
        if index not in indices and re.fullmatch(TIME, name):
            raise InputError(
                f"{table.place} has the column {table.names[index][:40]!r}, but sequences are read "
                f"in the order of the rows. Sort by it, and remove it. {HAS_TIMES}"
            )
    return indices


class _OneForm:
    """A file has a line for each user, or for each item. One with both has other columns."""

    def __init__(self) -> None:
        self._users: set[str] = set()
        self._repeat, self._has_lists = "", False

    def check(self, users: Column, sizes: np.ndarray) -> None:
        for row, user in zip(users.rows, as_text(users).to_pylist(), strict=True):
            if self._repeat:
                break
            if user and user in self._users:
                self._repeat = f"{users.place}, row {row}: user {user[:60]!r} comes a second time"
            self._users.add(user)
        self._has_lists |= bool((sizes > 1).any())
        if self._repeat and self._has_lists:
            raise InputError(
                f"{self._repeat}. Give one line for each user, or `user item` and nothing else on "
                f"every line. {HAS_TIMES}"
            )
