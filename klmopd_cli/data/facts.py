"""What `klmopd check` says about a log and its split."""

from collections.abc import Iterator, Mapping

import numpy as np

from klmopd_cli.data.split import Role, Split
from klmopd_cli.data.times import time_text
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.presets import LEAVE_ONE_OUT
from klmopd_cli.text import printable

Fact = tuple[str, str | int | float]
LARGEST_ROWS = 10


def largest_share(weight: np.ndarray) -> float:
    return float(np.sort(weight)[-LARGEST_ROWS:].sum() / weight.sum())


def describe(split: Split, left_out: Mapping[str, int], spec: Spec) -> list[Fact]:
    """Counts are ints and shares are floats from 0 to 1."""
    log, catalogue = split.log, split.in_catalogue
    kept, left_out = len(log) + split.dropped_rows, {**left_out, **split.left_out}
    facts: list[Fact] = [
        ("data", spec.data.label),
        ("rows read", kept + sum(left_out.values())),
        *((f"rows left out: {reason}", count) for reason, count in left_out.items()),
        ("rows kept", kept),
    ]
    if split.dropped_rows:
        facts.append(("rows set aside: the test window, during validation", split.dropped_rows))
    facts += [
        ("users", len(log.user_ids)),
        ("items", len(split.item_set or log.item_ids)),
        ("items in the catalogue", len(split.catalogue)),
        ("median rows per user", int(np.median(np.diff(log.offsets)))),
        ("rows of the busiest user", int(np.diff(log.offsets).max())),
    ]
    for number, name in enumerate(log.event_names if any(log.event_names) else ()):
        shown = printable(name)[:40] or "(empty)"
        facts.append((f"rows of event: {shown}", int(np.count_nonzero(log.event == number))))
    if split.leaves_one_out:
        facts += _leave_one_out_facts(split)
    for window, rows in split.windows().items():
        if rows.any():
            facts += _window_facts(split, window, rows, list(spec.objectives))
    return [*facts, *_scoring_facts(split, catalogue, list(spec.objectives))]


def _leave_one_out_facts(split: Split) -> Iterator[Fact]:
    log, tested = split.log, split.role == Role.TEST
    yield "split", LEAVE_ONE_OUT
    yield "users with too few rows to be scored", unscored_users(split)
    if rows := int(np.count_nonzero(split.role == Role.HISTORY_ONLY)):
        yield "validation targets, which are history only", rows
    if tested.any():
        is_cold = log.item_counts(split.is_training)[log.item[tested]] == 0
        yield "share of test targets whose item has no training row", float(is_cold.mean())


def unscored_users(split: Split) -> int:
    """Under leave-one-out, those whose last row is for training."""
    return int(np.count_nonzero(split.role[split.log.offsets[1:] - 1] != Role.TEST))


def _window_facts(
    split: Split, window: str, rows: np.ndarray, objectives: list[str]
) -> Iterator[Fact]:
    time = split.log.time
    if not split.leaves_one_out:  # there, each user has windows of their own
        yield f"{window} window: from (UTC)", time_text(time.min(where=rows, initial=time.max()))
        yield f"{window} window: to (UTC)", time_text(time.max(where=rows, initial=time.min()))
    yield f"{window} window: rows", int(np.count_nonzero(rows))
    for name, weight in zip(objectives, split.log.weight.T, strict=True):
        yield f"{window} window: rows of {name}", int(np.count_nonzero(rows & (weight > 0)))


def _scoring_facts(split: Split, catalogue: np.ndarray, objectives: list[str]) -> Iterator[Fact]:
    log = split.log
    tested = np.flatnonzero(split.targets(Role.TEST))
    scored = tested[log.weight[tested].any(1)]
    if not len(scored):
        return
    user = np.searchsorted(log.offsets, scored, side="right")
    yield "scored rows", len(scored)
    yield "requests", 1 + int(np.count_nonzero(np.diff(user) | np.diff(log.time[scored])))
    yield (
        "share of test targets outside the catalogue",
        float(np.mean(~catalogue[log.item[scored]])),
    )
    for name, column in zip(objectives, log.weight.T, strict=True):
        weight = column[scored]
        weight = weight[weight > 0]
        share = largest_share(weight)
        yield f"{name}: scored rows", len(weight)
        yield f"{name}: share of scored weight in its {LARGEST_ROWS} largest rows", share
