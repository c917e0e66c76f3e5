"""The objectives that a log offers. A weight needs evidence, as a role does."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from klmopd_cli.ingest.init.events import is_purchase, is_unwanted
from klmopd_cli.ingest.init.roles import FULL, Guess, is_rating, name_rank
from klmopd_cli.ingest.init.sample import Profile, Sample
from klmopd_cli.spec.data import event_name
from klmopd_cli.spec.experiment import is_objective_name

LINE = (
    r"(?:(?:properties|line ?item|line|item|product|unit|sale|sales|order|net|purchase|event) ?)*"
)
UNIT = r"(?: (?:in )?(?:usd|eur|gbp|cents|each|paid|ordered|purchased|sold))?"
AMOUNTS = {  # patterns for a name's last words; each is likelier than the next
    "price": (f"^{LINE}(?:price|preis|cost){UNIT}", f"price{UNIT}"),
    "quantity": (f"^{LINE}(?:quantity|qty|units|menge){UNIT}", f"(?:quantity|qty){UNIT}"),
    "total": (f"^{LINE}(?:revenue|gmv|total|amount|sales|value){UNIT}",),
    "rating": (r"^(?:(?:review|star|book|user) )?(?:rating|overall|stars|score)",),
    "watch_time": (
        r"(?:watch|play|view|listen|dwell)(?:ed)? ?(?:time|duration|ratio)(?: (?:ms|s|seconds))?"
        r"|(?:ms|seconds|minutes|hours) (?:played|watched)|play ?count|^plays",
    ),
}
FLAG = r"(?:is |has )?(?:click|like|buy|purchase|convert|conversion|label|add to cart)(?:e?d)?"
NOT_PAID = r"compare|list|original|retail|discount|ship|tax|total|gift|msrp"


class Part(NamedTuple):
    """One file of the log, once its user and item are known."""

    sample: Sample
    roles: dict[str, Guess]
    events: np.ndarray  # [row] text
    usable: np.ndarray  # [row] bool: it has a user and an item


def part_of(sample: Sample, roles: dict[str, Guess], fixed_event: str) -> Part:
    def filled(column: Profile) -> list[bool]:
        return [cell in column.counts for cell in column.cells]

    usable = np.all([filled(roles[role].columns[0]) for role in ("user", "item")], axis=0)
    events = [fixed_event] * len(usable)
    if "event" in roles:
        names = {cell: event_name(cell) for cell in {*roles["event"].columns[0].cells}}
        events = [names[cell] for cell in roles["event"].columns[0].cells]
    return Part(sample, roles, np.array(events, object), usable)


def guess_objectives(parts: list[Part]) -> dict[str, dict[str, Any]]:
    """Two where the log offers them, otherwise one. Each factor of a `weight` is a `Guess`."""
    counts = Counter(event for part in parts for event in part.events[part.usable])
    wanted = [event for event, _ in counts.most_common() if not is_unwanted(event)]
    bought = sorted(filter(is_purchase, wanted))
    if bought and len(bought) < len(wanted):
        part = next(part for part in parts if bought[0] in part.events)
        weight = _revenue(part, bought)
        purchase = {"events": bought} | ({"weight": weight} if weight else {})
        interest = {"events": sorted({*wanted} - {*bought})}
        return {"interest": interest, "revenue" if weight else "purchase": purchase}
    part = parts[0]
    is_status = "event" in part.roles and part.roles["event"].columns[0].words.endswith(
        ("status", "state")
    )
    if len(wanted) > 1 and not bought and not is_status:
        return {_name(event, "event"): {"events": [event]} for event in wanted[:2]}
    amounts = _amounts(part, wanted)
    weights = {"units": _named("quantity", amounts), "revenue": _revenue(part, wanted)}
    weights |= {kind: _named(kind, amounts) for kind in ("rating", "watch_time")}
    for each in amounts:
        if re.fullmatch(FLAG, each.words):
            weights[_name(each.words, "weight")] = [Guess([each], True)]
    ratings = [each for each in amounts if is_rating(each)]
    if "header" in part.sample.form and len(ratings) == 1:
        weights["rating"] = [Guess(ratings, True, "its values are those of a rating")]
    weights = {name: weight for name, weight in weights.items() if weight}
    if not weights and (others := [each for each in amounts if each.times is None]):
        weights = {"weighted": [Guess(others, False)]}
    only = {"events": sorted(wanted)} if wanted else {}
    objectives = {name: only | {"weight": weights[name]} for name in list(weights)[:2]}
    return objectives if len(objectives) > 1 else {"interaction": only} | objectives


def _rows(part: Part, events: Sequence[str]) -> np.ndarray:
    return part.usable & np.isin(part.events, events) if events else part.usable


def _amounts(part: Part, events: Sequence[str]) -> list[Profile]:
    """Columns that could be weights: numbers on nearly all these rows, and not IDs or dates."""
    rows, amounts = _rows(part, events), []
    taken = [guess.columns[0] for guess in part.roles.values() if guess.is_sure]
    for each in part.sample.columns.values():
        is_label = re.search(r"^$|^unnamed|(id|\bno|code|date|index|year|category)$", each.words)
        if each in taken or is_label or not (each.numbers[rows] > 0).any():
            continue
        if np.isfinite(each.numbers[rows]).mean() > FULL:
            amounts.append(each)
    return amounts


def _named(kind: str, amounts: list[Profile]) -> list[Guess]:
    ranks = {c: rank for c in amounts if (rank := name_rank(AMOUNTS[kind], c)) is not None}
    best = [c for c in ranks if ranks[c] == min(ranks.values()) < len(AMOUNTS[kind])]
    return [Guess(best, len(best) == 1)] if best else []


def _revenue(part: Part, events: Sequence[str]) -> list[Guess]:
    rows, amounts = _rows(part, events), _amounts(part, events)
    price = _named("price", [each for each in amounts if not re.search(NOT_PAID, each.words)])
    quantity = _named("quantity", amounts)
    total = _named("total", [each for each in amounts if not _is_per_basket(part, each, rows)])
    if price and total and not quantity and total[0].columns[0].words == "amount":
        return [Guess([*total[0].columns, *price[0].columns], False)]  # it may count units
    if not price or not quantity:
        return total or price
    # Some shops call a line's total its price. Per unit, it then varies less within an item.
    items = np.array(part.roles["item"].columns[0].cells, object)[rows]
    prices, units = (each[0].columns[0].numbers[rows] for each in (price, quantity))
    per_unit = np.round(prices / np.where(units > 0, units, 1), 2)
    variety = [len({*zip(items, np.nan_to_num(each), strict=True)}) for each in (per_unit, prices)]
    if variety[0] < 0.8 * variety[1]:
        return [price[0]._replace(reason="it grows with the quantity, so it is a line's total")]
    return price + quantity


def _is_per_basket(part: Part, amount: Profile, rows: np.ndarray) -> bool:
    """An order's total, repeated on each of its lines, would be counted many times."""
    user, time = (part.roles[role].columns[0].cells for role in ("user", "time"))
    lines = [(user[row], time[row], amount.cells[row]) for row in np.flatnonzero(rows)]
    return len({*lines}) == len({line[:2] for line in lines}) < 0.9 * len(lines)


def _name(text: str, prefix: str) -> str:
    name = re.sub(r"\W+", "_", text.lower()).strip("_")[:30]
    return name if is_objective_name(name) and not name[0].isdigit() else f"{prefix}_{name}"
