"""What about a log makes a study's results doubtful. `check` and `train` both warn of it."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from klmopd_cli.data.facts import LARGEST_ROWS, largest_share, unscored_users
from klmopd_cli.data.split import HELD_OUT, Role, Split
from klmopd_cli.data.times import time_text
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.text import printable

ASKED_FOR = ("ignored event", "user not in the sample")  # leaving these out is their purpose
MIN_OBJECTIVE_ROWS = 20
# The largest rows move a score more than most arms differ if they hold this share of the weight,
# and this many times an even share. Half of the weight is too much in any case.
HEAVY_SHARE, HEAVY_FACTOR = 0.15, 20
USER_SHARE, USER_FACTOR = 0.05, 10  # of all rows, and times the mean user's rows
MIN_TEST_ROWS = 100  # fewer differ from the rest by chance
SHIFT, SHIFT_FACTOR = 0.25, 3  # of an objective's share of the rows: as a difference, or a ratio
STRAY_SPANS = 100  # how far a stray time lies from the middle window, in lengths of it
STRAY_QUANTILES = (0.7, 0.9)  # under leave-one-out, these rows stand for the middle window
TIED_SHARE = 0.1  # of the scored users: more make the figures unlike those of papers
YEAR = 365 * 86_400e6


def log_warnings(split: Split, left_out: Mapping[str, int], spec: Spec) -> list[str]:
    """Sentences for the user; none for a sound log. It takes a few passes over the rows."""
    log = split.log
    tested = split.role == Role.TEST
    return [
        *_left_out(len(log) + split.dropped_rows + sum(split.left_out.values()), left_out),
        *_stray_spellings(log.event_names, spec),
        *_busy_user(split),
        *(_stray_times(split) if spec.data.has_times else ()),
        *(_held_out_rows(split, tested) if split.leaves_one_out and tested.any() else ()),
        *_few_rows(split, tested, list(spec.objectives)),
        *_unlike_test(split, tested, list(spec.objectives)),
    ]


def _left_out(kept: int, left_out: Mapping[str, int]) -> Iterator[str]:
    lost = {reason: rows for reason, rows in left_out.items() if reason not in ASKED_FOR}
    if (total := sum(lost.values())) > kept:
        reasons = ", ".join(f"{reason}: {rows:,}" for reason, rows in lost.items())
        yield (
            f"most rows are left out: {total:,} of {total + kept:,} ({reasons}). "
            "If that is not meant, check `data` and the objectives' weights"
        )


def _stray_spellings(events: tuple[str, ...], spec: Spec) -> Iterator[str]:
    selected = {event for objective in spec.objectives.values() for event in objective.events}
    by_letters = {re.sub(r"[\W_]", "", event): event for event in sorted(selected)}
    for event in events:
        if event not in selected and (near := by_letters.get(re.sub(r"[\W_]", "", event))):
            yield (
                f"no objective selects the event {event[:40]!r}. If it means {near!r}, "
                "add it to `events`"
            )


def _busy_user(split: Split) -> Iterator[str]:
    rows = np.diff(split.log.offsets)
    user, total = int(rows.argmax()), len(split.log)
    others = (total - rows[user]) / max(len(rows) - 1, 1)
    if rows[user] > max(USER_SHARE * total, USER_FACTOR * others):
        name = printable(split.log.user_ids[user].as_py()[:40])
        yield (
            f"one user, '{name}', has {rows[user] / total:.0%} of the rows. If that ID stands for "
            "guests or a robot, list it in data.missing"
        )


def _stray_times(split: Split) -> Iterator[str]:
    time, (middle_start, test_start) = split.log.time, split.cuts
    if split.leaves_one_out:
        middle_start, test_start = np.quantile(time, STRAY_QUANTILES, method="lower").tolist()
    last = min(test_start, int(time.max()))
    reach = max(STRAY_SPANS * (last - middle_start), 10 * YEAR)
    for end, key in ((int(time.min()), "start"), (int(time.max()), "end")):
        if abs(end - middle_start) > reach:
            yield (
                f"the time {time_text(end)} lies far from the rest. If it is a placeholder, "
                f"leave it out with data.{key}"
            )


def _held_out_rows(split: Split, tested: np.ndarray) -> Iterator[str]:
    users, unscored = len(split.log.user_ids), unscored_users(split)
    if unscored > users / 2:
        yield (
            f"{unscored:,} of the {users:,} users are not scored: leave-one-out needs rows at "
            f"{HELD_OUT + 1} different times of each. data.min_user_count leaves out short users"
        )
    tied = int(np.count_nonzero(np.bincount(split.log.user[tested]) > 1))
    if tied > TIED_SHARE * (users - unscored):
        yield (
            f"{tied:,} of the {users - unscored:,} scored users end in several rows of one time, "
            "which are all held out. To hold out one, as papers do, name a column that orders "
            "them in data.columns.order"
        )


def _few_rows(split: Split, tested: np.ndarray, objectives: list[str]) -> Iterator[str]:
    """In the rows that are scored or, if there are none, in those that teachers learn from."""
    log, window = split.log, "test" if tested.any() else "middle"
    rows = tested if tested.any() else split.role == Role.FINE_TUNING
    rows = np.flatnonzero(rows & (log.history_length > 0))
    for name, column in zip(objectives, log.weight.T, strict=True):
        weight = column[rows]
        weight = weight[weight > 0]
        if len(weight) < MIN_OBJECTIVE_ROWS:
            yield (
                f"objectives.{name} rests on {len(weight):,} of the {window} window's rows, so "
                "chance decides its results. Use a longer log, or give it more events"
            )
            continue
        share, even = largest_share(weight), LARGEST_ROWS / len(weight)
        if share > 0.5 or share > max(HEAVY_SHARE, HEAVY_FACTOR * even):
            yield (
                f"objectives.{name} has {share:.0%} of its weight in the {window} window in "
                f"{LARGEST_ROWS} of {len(weight):,} rows, so they decide its results. "
                "Check them, or cap the weights"
            )


def _unlike_test(split: Split, tested: np.ndarray, objectives: list[str]) -> Iterator[str]:
    log, size = split.log, int(np.count_nonzero(tested))
    if size < MIN_TEST_ROWS:
        return
    changes = []
    for name, column in zip(objectives, log.weight.T, strict=True):
        selected = column > 0
        inside = np.count_nonzero(selected & tested)
        now, before = inside / size, (np.count_nonzero(selected) - inside) / (len(log) - size)
        low, high = sorted((now, before))
        if high - low > SHIFT or (high > SHIFT_FACTOR * low and high * size >= MIN_TEST_ROWS):
            changes.append(f"{name} has {now:.0%} of its rows, against {before:.0%} before")
    if (new := np.mean(~split.in_catalogue[log.item[tested]])) > 0.5:
        changes.append(f"{new:.0%} of its rows have items outside the catalogue")
    if changes and split.leaves_one_out:
        yield f"the test window, each user's last row, is unlike the rest: {'; '.join(changes)}"
    elif changes:
        yield (
            f"the test window, from {time_text(split.cuts[1])}, is unlike the rest of the log: "
            f"{'; '.join(changes)}. Its scores may not hold at other times; data.end moves it"
        )
