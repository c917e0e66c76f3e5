"""What `check` says about an item table beside its log, and what `train` warns of too."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.facts import Fact
from klmopd_cli.data.items import ALWAYS, ItemTable
from klmopd_cli.data.log import Log
from klmopd_cli.data.times import SECOND
from klmopd_cli.errors import InputError
from klmopd_cli.text import printable

# How an ID gets respelt, and what to remove from it in lower case to undo that.
SPELLINGS = {
    "case": "^$",
    "a trailing .0": r"[.,]0+$",
    "leading zeros": r"^0+|[.,]0+$",
    "a prefix": r"^.*[-_:/#= ]0*|^\D*0*",
}


def item_facts(
    table: ItemTable, counts: Mapping[str, int], log: Log
) -> tuple[list[Fact], list[str]]:
    """Facts and warnings. A table with none of the log's items is refused."""
    log_items, has_content = log.item_ids, table.has_content
    has_rows = np.asarray(pc.is_in(table.item_ids, log_items))
    absent = log_items.filter(pc.invert(pc.is_in(log_items, table.item_ids)))
    respelt = list(_respelt(absent, table.item_ids.filter(~has_rows)))
    if not has_rows.any():
        example = respelt[0][2] if respelt else _example(log_items[0], table.item_ids[0])
        cause = f"they differ in {respelt[0][0]}" if respelt else "for example"
        raise InputError(
            f"the item table has none of the log's items: {cause}, {example}. Name the right "
            "column in data.items.id, or spell the IDs alike in both files"
        )
    bare = len(log_items) - int(np.count_nonzero(has_content & has_rows))
    facts: list[Fact] = [
        *((f"item table: {printable(reason)}", count) for reason, count in counts.items()),
        ("item table: items", len(table)),
        ("item table: distinct categories", len(pa.array(table.categories).unique())),
        ("items with rows and no content", bare),
        ("items with content and no rows", int(np.count_nonzero(has_content & ~has_rows))),
        *((f"IDs that differ from the table's in {how}", count) for how, count, _ in respelt),
        ("items with no rows are candidates", _candidacy(table.available_from)),
    ]
    if early := _had_before_launch(table, log):
        facts.append(("items with rows before their available_from time", early))
    warnings = [
        f"{count:,} of the log's items would be in the item table but for {how}: {example}. "
        "They get no content; spell the IDs alike in both files"
        for how, count, example in respelt
    ]
    if bare > len(log_items) / 2:
        warnings.append(
            f"most of the log's items have no content: {bare:,} of {len(log_items):,}. "
            "If that is not meant, check data.items"
        )
    warnings += [
        f"the item table's column {reason.partition(': ')[2]!r} is empty for every item"
        for reason, count in counts.items()
        if reason.startswith("empty cells") and count == len(table)
    ]
    return facts, warnings


def _candidacy(available_from: np.ndarray) -> str:
    undated = int(np.count_nonzero(available_from == ALWAYS))
    if undated == len(available_from):
        return "always"
    exception = f", or always for the {undated:,} without one" if undated else ""
    return f"from their available_from time{exception}"


def _had_before_launch(table: ItemTable, log: Log) -> int:
    first_row = np.full(len(log.item_ids), log.time.max())
    np.minimum.at(first_row, log.item, log.time)
    # Where the table is the log itself, every item exists from up to a second after its first row.
    return int(np.count_nonzero(first_row + SECOND < table.launch_times(log.item_ids)))


def _respelt(logged: pa.Array, listed: pa.Array) -> Iterator[tuple[str, int, str]]:
    """Of the IDs that only the log has, and those that only the table has: how many pair up."""
    for how, pattern in SPELLINGS.items():
        if not len(logged) or not len(listed):
            return
        ours, theirs = pc.utf8_lower(logged), pc.utf8_lower(listed)
        our_stem, their_stem = (pc.replace_substring_regex(i, pattern, "") for i in (ours, theirs))
        match = pc.index_in(our_stem, their_stem)
        if how == "a prefix":  # on one side only, since `A12` and `B12` are two items
            match = pc.coalesce(pc.index_in(ours, their_stem), pc.index_in(our_stem, theirs))
        is_paired = np.asarray(match.is_valid())
        if is_paired.any():
            first = int(is_paired.argmax())
            yield how, int(is_paired.sum()), _example(logged[first], listed[match[first].as_py()])
        logged = logged.filter(~is_paired)


def _example(logged: pa.Scalar, listed: pa.Scalar) -> str:
    return f"the log has {logged.as_py()[:60]!r} and the table {listed.as_py()[:60]!r}"
