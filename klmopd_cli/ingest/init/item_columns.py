"""Sorts an item table's columns into text, categories, numbers and the time of launch."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from klmopd_cli.ingest.init.roles import FEW_VALUES
from klmopd_cli.ingest.init.sample import Profile
from klmopd_cli.ingest.init.writing import Noted
from klmopd_cli.ingest.item_cells import BETWEEN
from klmopd_cli.ingest.item_tables import ROW_NUMBER
from klmopd_cli.ingest.tables import plain
from klmopd_cli.spec.items import LISTS

# Patterns for a column's words.
OUTCOME = (  # known only once users have met the item, so a table exported later tells the future
    r"\b(sales?|sold|orders|ordered|purchases?d?|bought|revenue|gmv|rat(ings?|ed)|reviews?|stars|"
    r"votes?|scores?|views?|viewed|clicks?|ctr|conversions?|likes?|plays|downloads|popular\w*|"
    r"rank\w*|best ?sell\w*|trending|also buy|returns|stock|inventory|status|active|discontinued|"
    r"cnt|count|available|availability)\b(?!.* (price|code|id|no|date|from|at)$)(?! price| code)"
)
LAUNCH = ("launch|available|on sale", "publish|listed|added|introduc|upload", "creat", "releas")
PROSE = r"title|name|descr|\bdesc\b|summary|text|features|details|body|about|overview|abstract"
CATEGORY = (
    r"categor|\bcat\b|brand|genre|\btags?\b|type|class|group|colou?r|department|vendor|seller|"
    r"manufacturer|author|artist|\b(id|no|code)$"
)
TAGS = r"tags|genres|keywords|labels|categories"  # their commas part values
LINK = r"(https?:)?//|.*\.(jpe?g|png|webp|gif)$"
VECTOR = rf"-?\d+\.\d[-+\de]*{BETWEEN}"  # an embedding, which `tokenizer.embeddings` reads
MOSTLY = 0.9


def sort_columns(columns: list[Profile]) -> tuple[dict[str, Any], list[str]]:
    """Keys of `data.items`, and remarks that name every column left out."""
    kinds = defaultdict(list)
    for column in columns:
        kinds[_kind(column)].append(column)
    return _content(kinds), _remarks(kinds)


def _kind(column: Profile) -> str:
    """The key that it belongs under, or else `outcome`, `time` or `other`."""
    values, rows, words = column.counts, column.counts.total(), column.words

    def share(pattern: str) -> float:
        return sum(n for cell, n in values.items() if re.match(pattern, cell)) / rows

    if len(values) < 2 or is_row_number(column) or share(f"{LINK}|{VECTOR}") > MOSTLY:
        return "other"
    is_number = np.isfinite(column.numbers).sum() > MOSTLY * rows
    is_dated = re.search("|".join(["date|time|stamp| at$", *LAUNCH]), words)
    if (is_dated or not is_number) and column.times is not None:
        return "time"
    if re.search(OUTCOME, words):
        return "outcome"
    recurs = len(values) <= max(rows / 2, FEW_VALUES) and len(values) < rows
    is_list, is_category = share(f"(?s).*{BETWEEN}") > 0.1, re.search(CATEGORY, words)
    if is_number and not is_category and not share(r"0\d") and share(r"\d{8,}$") < MOSTLY:
        return "numbers"
    if re.search(PROSE, words) and not is_category:
        return "text"
    if recurs or is_list or (is_category and not re.search(r"\b(id|no|code)$", words)):
        return "categories"
    return "text" if share(r"\S+\s|.*[^\x00-\x7f]") > 0.5 else "other"


def is_row_number(column: Profile) -> bool:
    return bool(re.fullmatch(ROW_NUMBER, plain(column.name)))


def _content(kinds: dict[str, list[Profile]]) -> dict[str, Any]:
    keys = {}
    for key in filter(kinds.get, LISTS):
        notes = [f"{c.name}: {c.summary().replace(BETWEEN, '|')}" for c in kinds[key]]
        keys[key] = Noted([column.name for column in kinds[key]], ["guess", *notes])
    for pattern in LAUNCH:
        if dates := [each for each in kinds["time"] if re.search(pattern, each.words)]:
            keys["available_from"] = Noted(dates[0].name, [f"guess: {dates[0].summary()}"])
            kinds["time"].remove(dates[0])
            break
    for column in (each for each in kinds["categories"] if re.search(TAGS, each.words)):
        if not any(BETWEEN in cell for cell in column.counts):
            for mark in (mark for mark in ",;" if any(mark in cell for cell in column.counts)):
                keys["list_separator"] = Noted(mark, [f"guess: as in {column.name}"])
    return keys


def _remarks(kinds: dict[str, list[Profile]]) -> list[str]:
    reasons = {
        "outcome": "look like outcomes, and could carry knowledge of the test window",
        "time": "hold other times than the launch",
        "other": "hold links, vectors, other IDs, or one value",
    }
    return [
        f"data.items leaves out columns that {reason}: {', '.join(names)[:300]}"
        for kind, reason in reasons.items()
        if (names := [column.name for column in kinds[kind] if column.name])
    ]
