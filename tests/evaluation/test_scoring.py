import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from klmopd_cli.data.split import Split
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.evaluation.scoring import Scorer
from klmopd_cli.features.item_index import ItemIndex
from tests import tiny
from tests.tiny import HOUR, Row

# Of the 9 training rows, a holds the first third, b and c the second, and d and e the last.
PAST = [Row("u", hour, item) for hour, item in enumerate("aaabbcc")]
PAST += [Row("v", 0, "d"), Row("v", 6, "e")]
TARGETS = [
    Row("u", 10, "a", weight=(1, 0)),
    Row("u", 10, "e", weight=(1, 3)),
    Row("v", 10, "c", weight=(1, 1)),
    Row("v", 11, "z", weight=(1, 0)),
]
A, B, C, D, E = range(5)


def scorer_of(rows, test_start):
    split = Split.by_time(tiny.log_of(rows), (2 * HOUR, test_start * HOUR))
    scored = EvalSet.of(split, ItemIndex.of(split), 100)
    return scored, Scorer(scored, split.past, {"click": 3, "buy": 1}, [1, 2])


def test_the_diagnostics_of_three_lists_are_as_worked_out_by_hand():
    _, scorer = scorer_of(PAST + TARGETS, 10)
    lists = np.array([[A, B, E], [C, -1, D], [C, 99, -1]])  # the third rank is past the cutoff
    rows = scorer.tables("mine", lists)["diagnostics"]
    assert {row[0] for row in rows} == {"mine"}
    slices = {  # recall and share, of click and of buy
        "history/1-2": [(1, 1 / 4), (1, 1 / 4)],
        "history/3-5": [(0, 1 / 4)],
        "history/6-10": [(1 / 2, 2 / 4), (0, 3 / 4)],
        "popularity/head": [(1, 1 / 4)],
        "popularity/middle": [(1, 1 / 4), (1, 1 / 4)],
        "popularity/tail": [(0, 1 / 4), (0, 3 / 4)],
        "popularity/cold": [(0, 1 / 4)],
        "item/repeated": [(1, 1 / 4)],
        "item/new": [(1 / 3, 3 / 4), (1 / 4, 1)],
    }
    expected = {("joint", "coverage"): 3 / 5, ("joint", "repeat_slots"): 3 / 5}
    for name, pairs in slices.items():
        for quantity, values in zip(("recall", "share"), zip(*pairs, strict=True), strict=True):
            key = f"{quantity}/{name}"
            expected["click", key] = values[0]
            if len(values) == 2:
                expected["buy", key] = values[1]
                expected["joint", key] = (3 * values[0] + values[1]) / 4
    assert {(row[1], row[2]): row[3] for row in rows} == pytest.approx(expected)


LEAST = [Row("a", 0, "x"), Row("a", 3, "y"), Row("a", 6, "x")]


@tiny.quick
@given(tiny.logs("abc", "uvwxyz", LEAST), st.integers(0, 99))
def test_each_kind_of_slice_adds_up_to_the_whole(rows, seed):
    scored, scorer = scorer_of(rows, 5)
    lists = np.random.default_rng(seed).integers(-1, 8, (len(scored.ends), 2))
    tables = scorer.tables("mine", lists)
    (whole,) = (row[4] for row in tables["metrics"] if row[1:4] == ["click", "recall", 2])
    found = {row[2]: row[3] for row in tables["diagnostics"] if row[1] == "click"}
    for kind in ("history", "popularity", "item"):
        shares = {key: value for key, value in found.items() if key.startswith(f"share/{kind}")}
        hits = [share * found[key.replace("share", "recall")] for key, share in shares.items()]
        assert (sum(shares.values()), sum(hits)) == pytest.approx((1, whole))
