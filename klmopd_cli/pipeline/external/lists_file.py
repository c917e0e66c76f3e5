"""Reads a file of `request,rank,item` or `user,rank,item`, in any format that a log may have."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.ragged import run_heads
from klmopd_cli.errors import InputError
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.formats import open_table
from klmopd_cli.ingest.tables import Column, Table, choices, matching_columns
from klmopd_cli.ingest.values import as_ids, as_text, by_distinct, parse_numbers
from klmopd_cli.spec.data import Source

logger = logging.getLogger(__name__)

FORMS = "request,rank,item or user,rank,item"
MAX_NUMBER = 2**31 - 1
REMAKE = "Make the lists from the files that `klmopd requests` writes for this spec"


class Entries(NamedTuple):
    """The items of all lists, sorted by owner and then by slot."""

    by_user: bool
    owner: np.ndarray  # [entry] a request, or a user of the scored histories
    slot: np.ndarray  # [entry] from 0
    item_ids: pa.Array  # [entry]


def read_lists(path: Path, scored: EvalSet) -> Entries:
    tables = [open_table(file, place, Source()) for place, file in find_files(path).items()]
    tables = [table for table in tables if table.names]
    place = tables[0].place if len(tables) == 1 else str(path)
    by_user = not any(matching_columns(table.names, "request") for table in tables)
    batches = [batch for table in tables for batch in _batches(table, by_user, scored)]
    if not any(len(owner) for owner, _, _ in batches):
        whose = "a scored user" if by_user and batches else "any request"
        raise InputError(f"{place} has no list for {whose}. {REMAKE}, as {FORMS}")
    owners, ranks, items = zip(*batches, strict=True)
    owner, rank = np.concatenate(owners), np.concatenate(ranks)
    order = np.lexsort([rank, owner])
    owner, rank = owner[order], rank[order]

    def named(entry: int) -> str:
        if by_user:
            return f"user {scored.histories.log.user_ids[owner[entry]].as_py()[:60]!r}"
        return f"request {owner[entry]}"

    if len(repeated := np.flatnonzero(~run_heads(owner, rank))):
        raise InputError(
            f"{place}: {named(repeated[0])} has two items at rank {rank[repeated[0]]}. "
            "Give each rank once in a list"
        )
    slot = rank - min(rank.min(), 1)  # ranks start at 0 or at 1
    expected = np.where(run_heads(owner), 0, np.roll(slot, 1) + 1)
    if len(gaps := np.flatnonzero(slot != expected)):
        logger.warning(
            f"{place}: {len(np.unique(owner[gaps])):,} lists skip a rank, as that of "
            f"{named(gaps[0])} does before rank {rank[gaps[0]]}. Such a slot counts as empty"
        )
    return Entries(by_user, owner, slot, pa.concat_arrays(items).take(order))


def _batches(
    table: Table, by_user: bool, scored: EvalSet
) -> Iterator[tuple[np.ndarray, np.ndarray, pa.Array]]:
    """Owners, ranks and items. Rows without an item, and users who are not scored, are dropped."""
    names = ["item", "rank"] if by_user else ["item", "rank", "request"]
    if by_user or matching_columns(table.names, "user"):
        names.append("user")
    if absent := [name for name in names if not matching_columns(table.names, name)]:
        raise InputError(
            f"{table.place} has no column {absent[0]!r}; lists need a header of {FORMS}. "
            + choices(absent[0], table.names)
        )
    user_ids = scored.histories.log.user_ids
    for batch in table.batches([table.index(name, "lists") for name in names]):
        items = as_ids(batch[0])
        filled = np.asarray(pc.not_equal(items, ""))
        if not filled.any():
            continue
        columns = {
            name: column._replace(cells=column.cells.filter(filled), rows=column.rows[filled])
            for name, column in zip(names, batch, strict=True)
        }
        if by_user:
            users = as_ids(columns["user"])
            columns["user"].refuse(
                np.asarray(pc.equal(users, "")), "the user is missing. Correct it"
            )
            owner = pc.index_in(users, value_set=user_ids.cast(users.type)).fill_null(-1).to_numpy()
        else:
            owner = _requests(columns, scored, table.separator)
        rank, kept = _whole_numbers(columns["rank"], table.separator), owner >= 0
        yield owner[kept], rank[kept], items.filter(filled).filter(kept)


def _requests(columns: dict[str, Column], scored: EvalSet, separator: str) -> np.ndarray:
    request, count = _whole_numbers(columns["request"], separator), len(scored.ends)
    problem = f"there is no request {{}}; this experiment has 0 to {count - 1}. {REMAKE}"
    columns["request"].refuse(request >= count, problem)
    if "user" in columns:
        given = as_ids(columns["user"])
        actual = scored.histories.log.user_ids.take(scored.user[request]).cast(given.type)
        problem = f"{{}} is not the user of that request. {REMAKE}"
        columns["user"].refuse(np.asarray(pc.not_equal(given, actual)), problem)
    return request


def _whole_numbers(column: Column, separator: str) -> np.ndarray:
    def parse(texts: pa.Array) -> np.ndarray:
        # Beside semicolons, `1.000` is a thousand and `1,0` is one.
        plain = pc.replace_substring_regex(texts, r"[.,]0{1,2}$", "")
        return parse_numbers(plain, "," if separator == ";" else ".", separator, column.place)

    (values,) = by_distinct([as_text(column)], parse)
    is_whole = (values >= 0) & (values <= MAX_NUMBER) & (values == np.floor(values))
    column.refuse(~is_whole, f"{{}} in column {column.name!r} should be a whole number, 0 or more")
    return values.astype(np.int64)
