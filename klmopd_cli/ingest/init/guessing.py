"""Guesses at a log's columns and objectives, from its names and its first rows."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.tables import choices, plain
from klmopd_cli.ingest.values import parse_numbers
from klmopd_cli.spec.data import event_name
from klmopd_cli.spec.experiment import is_objective_name

Sample = dict[str, list[str]]  # a file's first cells, by column
Objectives = dict[str, dict[str, list[str]]]


def _with_suffixes(words: str) -> list[str]:
    suffixes = ("id", "no", "number", "code", "key", "")
    return [word + suffix for word in words.split() for suffix in suffixes]


NAMES = {  # the likeliest first
    "user": _with_suffixes("user customer visitor client member shopper buyer account u session"),
    "item": _with_suffixes(
        "item sku product stock article asin video movie track book content a i"
    ),
    "time": _with_suffixes("timestamp timems datetime eventtime time ts createdat date day when"),
    "event": _with_suffixes(
        "eventtype eventname event actiontype action behaviortype behavior behaviour"
    ),
    "price": _with_suffixes("unitprice price"),
    "quantity": _with_suffixes("quantity qty units"),
    "total": _with_suffixes("revenue gmv total amount sales value"),
}
PURCHASE = re.compile(r"buy|bought|purchas|order|transaction|conver|checkout|sale")
INTEREST = re.compile(r"view|click|^pv$|cart|fav|like|play|watch")
NO_INTEREST = re.compile(r"return|refund|cancel|remove|dislike|impression|exposure|^$")
TIME_CELL = re.compile(r"\d{1,4}[./-]\d\d?[./-]\d|1\d{9}(\d{3})*(\.\d+)?$|20\d\d[01]\d[0-3]\d$")


def named(role: str, names: list[str]) -> str | None:
    """The column whose name, or else a long enough part of it, suggests this role."""
    exact = (name for word in NAMES[role] for name in names if plain(name) == word)
    parts = (name for word in NAMES[role] for name in names if word[3:] and word in plain(name))
    return next(exact, None) or next(parts, None)


def guess_columns(sample: Sample, place: str) -> dict[str, str]:
    free = [name for name, cells in sample.items() if name and any(cells)]
    times = [name for name in free if _mostly(TIME_CELL, sample[name])]
    few = [name for name in free if len({*sample[name]}) <= 30]
    events = [
        n
        for n in few
        if _mostly(re.compile(rf".*({PURCHASE.pattern}|{INTEREST.pattern})"), sample[n])
    ]
    columns: dict[str, str] = {}

    def take(role: str, name: str | None) -> None:
        if role not in columns and name in free:
            columns[role] = name
            free.remove(name)

    take("time", named("time", times) or named("time", free) or next(reversed(times), None))
    take("user", named("user", free))
    take("item", named("item", free))
    take("event", named("event", few) or next((name for name in events if name in free), None))
    take("event", next((name for name in few if plain(name) == "type"), None))
    take("user", next(iter(free), None))  # most logs start with the user, then the item
    take("item", next(iter(free), None))
    for role in sorted({"user", "item", "time"} - {*columns}):
        raise InputError(
            f"{place}: no column looks like the {role}. {choices('', list(sample))}. "
            "A log needs a user, an item and a time; name them in a spec's data.columns"
        )
    return {role: columns[role] for role in NAMES if role in columns}


def _mostly(pattern: re.Pattern[str], cells: list[str]) -> bool:
    filled = [cell.lower() for cell in cells[:1000] if cell]
    return sum(bool(pattern.match(cell)) for cell in filled) > len(filled) / 2


def _events(sample: Sample, form: dict[str, Any]) -> list[str]:
    columns = form["columns"]
    if "event" in columns:
        return [event_name(cell) for cell in sample[columns["event"]]]
    return [form.get("event", "")] * len(sample[columns["user"]])


def guess_objectives(samples: list[Sample], forms: list[dict[str, Any]]) -> Objectives:
    """Two objectives where the log offers them; otherwise fewer."""
    events = [_events(sample, form) for sample, form in zip(samples, forms, strict=True)]
    counts = Counter(event for each in events for event in each)
    wanted = [event for event, _ in counts.most_common() if not NO_INTEREST.search(event)]
    bought = sorted(filter(PURCHASE.search, wanted))
    if bought and len(bought) < len(wanted):
        index = next(index for index, each in enumerate(events) if bought[0] in each)
        amounts = _amounts(samples[index], forms[index], np.isin(events[index], bought))
        weight = _revenue(amounts)
        purchase = {"events": bought} | ({"weight": weight} if weight else {})
        interest = {"events": sorted({*wanted} - {*bought})}
        return {"interest": interest, "revenue" if weight else "purchase": purchase}
    if len(wanted) > 1:
        return {_name(event, "event"): {"events": [event]} for event in wanted[:2]}
    rows = np.isin(events[0], wanted) if wanted else np.ones(len(events[0]), bool)
    amounts = _amounts(samples[0], forms[0], rows)
    quantity, revenue = named("quantity", amounts), _revenue(amounts)
    weights = {"units": [quantity]} if quantity else {}
    weights |= {"revenue": revenue} if revenue else {}
    weights = weights or {_name(name, "weight"): [name] for name in amounts[:2]}
    only = {"events": wanted} if wanted else {}
    objectives = {name: only | {"weight": weight} for name, weight in weights.items()}
    return objectives if len(objectives) > 1 else {"interaction": only} | objectives


def _amounts(sample: Sample, form: dict[str, Any], rows: np.ndarray) -> list[str]:
    """Columns that could be weights: numbers on all these rows, and neither IDs nor dates."""
    for role in ("user", "item"):
        rows = rows & (np.array(sample[form["columns"][role]], object) != "")
    amounts = []
    for name, cells in sample.items():
        is_label = re.search(r"^$|^unnamed|(id|no|code|date|index|year|category)$", plain(name))
        if name not in form["columns"].values() and not is_label:
            texts = pa.array(cells, pa.string()).filter(rows).unique()
            readings = [parse_numbers(texts, mark, "", name) for mark in ".,"]
            if any(np.isfinite(each).all() and (each > 0).any() for each in readings):
                amounts.append(name)
    return amounts


def _revenue(amounts: list[str]) -> list[str]:
    price, quantity, total = (named(role, amounts) for role in ("price", "quantity", "total"))
    if price and price != total:
        return [price, quantity] if quantity else [total or price]
    return [total] if total else []


def _name(text: str, prefix: str) -> str:
    name = re.sub(r"\W+", "_", text.lower()).strip("_")[:30]
    return name if is_objective_name(name) and not name[0].isdigit() else f"{prefix}_{name}"
