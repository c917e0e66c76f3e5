"""Which column is the user, the item, the time and the event. Each role needs evidence."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from klmopd_cli.ingest.init.events import is_event_word, is_unwanted
from klmopd_cli.ingest.init.sample import Profile, Sample
from klmopd_cli.ingest.times import UNREADABLE
from klmopd_cli.ingest.values import ROUNDED_ID

ID = r"(?: ?(?:unique|pseudo|id|no|nr|num|number|code|key|uuid|guid|hash|sk|idx))*"
USER = "user|customer|cust|visitor|client|member|shopper|buyer|reviewer|subscriber|listener|viewer"
ITEM = "item|sku|product|prod|stock|article|asin|isbn|video|movie|film|track|song|book|recipe|game"
NAMES = {  # patterns for a name's last words; each is likelier than the next
    "user": (
        f"(?:{USER}|person|household|kunden?|distinct){ID}|^u ?(?:id)?",
        f"(?:account|author|profile|player|anonymous|cookie|steam){ID}|e ?mail(?: address)?",
        f"(?:session|visit|device){ID}",
        f"(?:{USER}|profile) ?name",
    ),
    "item": (
        f"(?:{ITEM}|artikel|business|listing|content){ID}|^[ia] ?id|^i",
        f"(?:variant|ean|upc|gtin|barcode|app|post|news|course|hotel|venue|offer){ID}|track uri",
        f"(?:line ?item|{ITEM}) ?(?:name|title)",
    ),
    "time": (
        r"^(?:(?:properties|event|order|invoice|purchase|transaction|review|sale|unix) ?)*"
        r"(?:time ?stamp|date ?time|time|date|ts|t|t dat|day|when|at)(?: ?(?:utc|ms|s|unix))?"
        r"|^(?:date )?(?:created|occurred|ordered)(?: at| date| time| on)?",
    ),
    "event": (
        r"^(?:event|action|behaviou?r|interaction|activity)(?: ?(?:type|name|kind))?",
        r"^type",
    ),
    "order": (r"time ?frame|offset|seq(?:uence)?(?: no)?|step|position|order in session",),
}
# Words before a role's that make the column something else, as in `seller_account_id`.
OTHER_THING = (
    r"\b(?:is|has|n|num|total|count|new|first|last|prev\w*|next|seller|vendor|merchant|store|shop|"
    r"category|brand|order|tax|ship\w*|per|referr\w+|related|parent|in)\b"
)
OTHER_TIME = (
    r"birth|sign ?up|regist|join|since|ship|deliver|updat|modif|releas|publish|first|last|expir|"
    r"cancel|refund|return|due|export|load|(?:user|customer|account|item|product) creat"
)
NOT_AN_ITEM = r"order|invoice|transaction|session|visit|categor|store|shop|brand|countr|campaign"
ENOUGH_ROWS = 50  # fewer say nothing about how values recur
FEW_VALUES = 10  # a rating has five, or ten with halves
MAX_EVENT_KINDS = 200
FULL = 0.9  # of the fullest candidate's share of filled cells
DAY = 86_400e6
# A person rates many items in one sitting, so in time order a user's rows follow one another.
SOME_RUNS, MANY_RUNS = 0.1, 0.3  # shares of the rows
MOVIELENS_ITEMS_PER_USER = 2  # at most; MovieLens 100K has 1.8


class Guess(NamedTuple):
    columns: Sequence[Profile]  # the one found, or those to choose from
    is_sure: bool
    reason: str = ""


def name_rank(patterns: Sequence[str], column: Profile) -> float | None:
    """Lower is likelier. A name with more words in front comes after one without."""
    for rank, pattern in enumerate(patterns):
        if match := re.search(rf"(?:^| )(?:{pattern})$", column.words):
            if re.search(OTHER_THING, column.words[: match.start()]):
                return len(patterns)
            return rank + 0.5 if match.start() else rank
    return None


def guess_roles(sample: Sample, chosen: dict[str, str]) -> dict[str, Guess]:
    """`chosen` holds the roles that the user has settled, by the columns' own names."""
    roles = {role: Guess([sample.columns[name]], True) for role, name in chosen.items()}

    def free() -> list[Profile]:
        taken = [each.columns[0] for each in roles.values() if each.is_sure]
        return [c for c in sample.columns.values() if c.name and c.counts and c not in taken]

    roles.setdefault("time", _time(free()))
    for role in ("user", "item"):
        roles.setdefault(role, _by_name(role, free()))
    if "event" not in roles and (event := _event(free())):
        roles["event"] = event
    if _is_movielens(sample) and not chosen.keys() & {"user", "item"}:
        for role, column in zip(("user", "item"), sample.columns.values(), strict=False):
            roles[role] = Guess([column], True, "no header; laid out as MovieLens is")
    for role in ("user", "item"):
        if not roles[role].columns:
            roles[role] = _by_values(role, free(), roles, "header" in sample.form)
    is_known = roles["user"].is_sure and roles["time"].is_sure
    if is_known and (order := _order(free(), roles["user"].columns[0], roles["time"].columns[0])):
        roles.setdefault("order", order)
    return {role: roles[role] for role in NAMES if role in roles}


def _recurs(column: Profile) -> bool:
    """Many values, some of them more than once: neither a rating nor a row's own ID."""
    rows = column.counts.total()
    if any(re.match(ROUNDED_ID, cell) for cell in list(column.counts)[:FEW_VALUES]):
        return True  # a spreadsheet rounded these IDs, which the reader will report
    return rows < ENOUGH_ROWS or FEW_VALUES < len(column.counts) < rows


def _by_name(role: str, free: list[Profile]) -> Guess:
    ranks = {c: rank for c in free if (rank := name_rank(NAMES[role], c)) is not None}
    named = sorted(ranks, key=ranks.__getitem__)
    likely = [each for each in named if _recurs(each) and ranks[each] < len(NAMES[role])]
    fullest = max((each.filled for each in likely), default=0)
    likely = [each for each in likely if each.filled > fullest / 2]
    if not likely:
        return Guess(named and [*named, *(c for c in _ids(free) if c not in named)], False)
    best, *others = likely
    rivals = [
        other
        for other in others
        if best.filled < FULL * other.filled
        or (ranks[other] == ranks[best] and not _same_grouping(best, other))
    ]
    return Guess([best, *rivals], not rivals)


def _same_grouping(first: Profile, second: Profile) -> bool:
    """Then it makes no difference which is chosen, as with an ID and a code."""
    pairs = {*zip(first.cells, second.cells, strict=True)}
    return len(pairs) == len({*first.cells}) == len({*second.cells})


def _ids(free: list[Profile]) -> list[Profile]:
    """Prices recur too, but have fractions."""
    return [each for each in free if _recurs(each) and not np.any(each.numbers % 1 > 0)]


def _by_values(role: str, free: list[Profile], roles: dict[str, Guess], unnamed: bool) -> Guess:
    """One column left that could be an ID is the item, if its values recur across users."""
    ids, other = _ids(free), roles["item" if role == "user" else "user"]
    if unnamed and other.is_sure and len(ids) == 1 and len(ids[0].cells) >= ENOUGH_ROWS:
        return Guess(ids, True, "the only other column of many recurring values")
    if role == "item" and other.is_sure:
        shared = [
            each
            for each in ids
            if each.words.endswith(("id", "code"))
            and not re.search(NOT_AN_ITEM, each.words)
            and len({*zip(each.cells, other.columns[0].cells, strict=True)}) > 2 * len(each.counts)
        ]
        if len(shared) == 1:
            return Guess(shared, True, "its values recur across users")
    return Guess(ids or free, False)


def is_rating(column: Profile) -> bool:
    halves = column.numbers * 2
    return bool(np.all((halves >= 1) & (halves <= 10) & (halves % 1 == 0)))


def _is_movielens(sample: Sample) -> bool:
    """Files of its layout come in both orders, so the rows must show that the user is first."""
    if "header" not in sample.form or len(sample.columns) != 4 or sample.separator in ",;|":
        return False
    user, item, rating, time = sample.columns.values()
    if not all(cell.isdecimal() for each in (user, item, time) for cell in each.counts):
        return False
    if not is_rating(rating) or time.times is None or len(user.counts) <= FEW_VALUES:
        return False
    user_runs, item_runs = _runs_in_time(user, time), _runs_in_time(item, time)
    if max(user_runs, item_runs) > SOME_RUNS:
        return user_runs > MANY_RUNS and item_runs < SOME_RUNS
    # With no sittings to go by: item-first dumps are grouped by item, or have far more users.
    is_chronological = bool(np.all(np.diff(time.numbers) >= 0))
    return is_chronological and 1 < len(item.counts) / len(user.counts) < MOVIELENS_ITEMS_PER_USER


def _runs_in_time(column: Profile, time: Profile) -> float:
    """The share of rows that repeat the value before them in time, above what chance gives."""
    shuffled = np.random.default_rng(0).permutation(len(column.cells))  # so that ties tell nothing
    in_time = shuffled[np.argsort(time.numbers[shuffled], kind="stable")]
    cells = np.array(column.cells)
    by_time, by_chance = (
        np.mean(cells[rows[1:]] == cells[rows[:-1]]) for rows in (in_time, shuffled)
    )
    return float(by_time - by_chance)


def _time(free: list[Profile]) -> Guess:
    named = [each for each in free if name_rank(NAMES["time"], each) == 0]
    times = [
        each
        for each in free
        if not re.search(r"(id|\bno|number|code|key|sku|isbn|ean|upc|phone)$", each.words)
        and name_rank([*NAMES["user"], *NAMES["item"]], each) is None
        and each.times is not None
    ]
    if not times:  # a counter, or a form that needs data.time_format
        return Guess(named, len(named) == 1)
    fullest = max(each.filled for each in times)
    likely = [c for c in times if c.filled >= FULL * fullest and not re.search(OTHER_TIME, c.words)]
    best = [each for each in likely if each in named] or likely
    if named and not any(each in named for each in best):
        return Guess([*named, *(each for each in times if each not in named)], False)
    if not best or not all(_same_day(best[0], other) for other in best):
        return Guess(best or times, False)
    alike = [*best, *(other for other in likely if _same_day(best[0], other))]
    # Of a date and a timestamp for the same moment, the finer.
    most = max(len(each.counts) for each in alike)
    return Guess([max(alike, key=lambda c: (not _is_daily(c), len(c.counts) > most / 4))], True)


def _same_day(first: Profile, second: Profile) -> bool:
    if first.times is None or second.times is None:
        return False
    both = (first.times != UNREADABLE) & (second.times != UNREADABLE)
    return bool(both.any() and np.mean(np.abs(first.times - second.times)[both] < DAY) > FULL)


def _is_daily(time: Profile) -> bool:
    return time.times is not None and not np.any(time.times[time.times != UNREADABLE] % DAY)


def _event(free: list[Profile]) -> Guess | None:
    few = [each for each in free if len(each.counts) <= MAX_EVENT_KINDS and each.filled > 0.5]
    spoken = [
        each
        for each in few
        if sum(n for cell, n in each.counts.items() if is_event_word(cell)) > len(each.cells) / 2
    ]
    named = [each for each in few if name_rank(NAMES["event"], each) == 0]
    statuses = [each for each in few if each.filled > FULL and has_failed_orders(each)]
    types = [each for each in few if name_rank(NAMES["event"], each) == 1]
    found = [each for each in named if each in spoken] or named or spoken or statuses or types
    return Guess(found, len(found) == 1) if found else None


def has_failed_orders(column: Profile) -> bool:
    return column.words.endswith(("status", "state")) and any(map(is_unwanted, column.counts))


def _order(free: list[Profile], user: Profile, time: Profile) -> Guess | None:
    clocks = [c for c in free if all(re.match(r"\d\d?:\d\d", cell) for cell in c.counts)]
    clocks = [each for each in clocks if re.search("time|hour|zeit", each.words)]
    if clocks and _is_daily(time):
        return Guess(clocks, len(clocks) == 1, f"{time.name} has no time of day")
    counters = [each for each in free if name_rank(NAMES["order"], each) is not None]
    moments = len({*zip(user.cells, time.cells, strict=True)})
    if counters and moments * FULL < len(user.counts) < len(user.cells):
        reason = f"each {user.name} has one time, so this breaks the ties"
        return Guess(counters, len(counters) == 1, reason)
    return None
