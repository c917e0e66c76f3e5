"""The command and the Python API read a request alike, and say alike what is odd about it."""

import math
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klmopd_cli import load_model
from klmopd_cli.results.csv_safety import guard_ids
from klmopd_cli.serving.trending import with_shared_list
from tests.cli.driving import DAY, START, klmopd, shop_rows, write_shop

SERVE = "recommend --model results/shop --histories today.csv"
COLUMNS = {"user": "user", "item": "item", "time": "time", "event": "event"}


def histories(*rows):
    """From (user, item, event, price)."""
    frame = pd.DataFrame(rows, columns=["user", "item", "event", "price"])
    return frame.assign(time=START + 40 * DAY + frame.index)


def served_both_ways(frame, only=None):
    """The lists and the messages, which must be the same from the command and from Python."""
    frame.to_csv("today.csv", index=False)
    pd.Series(only, dtype=object).to_csv("stock.txt", index=False, header=False)
    outcome = klmopd(f"{SERVE} --only stock.txt" if only else SERVE)
    model = load_model("results/shop")
    with warnings.catch_warnings(record=True, action="always") as caught:
        lists = model.recommend(frame, only=only)
    assert lists.to_dict("records") == outcome.rows.to_dict("records")
    assert [str(each.message) for each in caught] == outcome.err.splitlines()
    return lists, outcome.err


@pytest.fixture(scope="module")
def numbered_once(tmp_path_factory):
    """Items 0 to 29 and a best-seller, 77; ten rare events, and one that is ignored."""
    log = shop_rows()
    log["item"] = log["item"].str[1:]
    log.loc[log.index % 3 == 0, "item"] = "77"
    log.loc[:10, "event"] = ["seen-in-ad", *(f"rare-{number}" for number in range(10))]
    extra = histories(("returner", "3", "buy", -4)).assign(time=START)
    data = {"path": "events.csv", "columns": COLUMNS, "ignore_events": ["seen-in-ad"]}
    folder = write_shop(tmp_path_factory.mktemp("numbered"), pd.concat([log, extra]), data=data)
    klmopd(f"train {folder}/shop.yaml --out {folder}/results")
    return folder


@pytest.fixture
def numbered(numbered_once, monkeypatch):
    monkeypatch.chdir(numbered_once)


def test_a_clean_request_gets_no_message_even_with_a_rare_event(numbered):
    lists, said = served_both_ways(histories(("a", "1", "rare-9", 1)))
    assert (len(lists), said) == (10, "")


def test_histories_with_no_known_event_are_refused(numbered):
    frame = histories(("a", "1", "page_view", 1), ("a", "2", "purchase", 1))
    frame.to_csv("today.csv", index=False)
    cause = "none of the histories' events: 'page_view', 'purchase'. It knows 'buy', 'cart'"
    assert cause in klmopd(SERVE, code=2).err
    with pytest.raises(ValueError, match=cause):
        load_model("results/shop").recommend(frame)


def test_a_model_that_does_not_list_its_rare_events_warns_of_them_and_serves(numbered):
    model = load_model("results/shop")
    del model.facts["events"]  # as in the exports of 0.2.1
    with pytest.warns(UserWarning, match="does not know: 'rare-9'"):
        assert len(model.recommend(histories(("a", "1", "rare-9", 1)))) == 10


def test_rows_with_an_unknown_event_are_counted_even_when_quiet(numbered):
    rows = [("a", "1", "View", 1), ("a", "2", "purchase", 1), ("b", "2", "purchase", 1)]
    _, said = served_both_ways(histories(*rows))
    assert said.startswith("2 of the histories' 3 rows have an event that the model does not know")
    assert klmopd(f"{SERVE} --quiet").err == said


def test_histories_whose_items_are_all_unknown_are_named_even_when_quiet(numbered):
    _, said = served_both_ways(histories(("a", "SKU-1", "view", 1), ("a", "SKU-2", "view", 1)))
    assert "2 of the histories' 2 items are new" in said and "'SKU-1'" in said
    assert klmopd(f"{SERVE} --quiet").err == said


@pytest.mark.parametrize(
    ("only", "items", "message"),
    [
        ([1.0, 2.0], {"1", "2"}, ""),
        (["1", "gone", "sold", "gone"], {"1"}, "2 of the 3 items to keep to are not in"),
        (["gone", "sold"], set(), "all 2 items to keep to are not in"),
    ],
)
def test_unknown_items_to_keep_to_are_counted(numbered, only, items, message):
    lists, said = served_both_ways(histories(("a", "5", "view", 1)), only)
    assert set(lists["item"]) == items
    assert said.startswith(message) and bool(said) == bool(message)


def test_ids_and_k_may_come_in_any_type_that_keeps_their_value(numbered):
    model, frame = load_model("results/shop"), histories(("a", "5", "view", 1))
    forms = [{1, 2}, np.float32([1, 2]), pd.Series([1, None, 2]), pd.array([1, None, 2])]
    for only in [*forms, [" 1", 2.0], ["1.0", "2.0"], iter("12")]:
        assert set(model.recommend(frame, only=only)["item"]) == {"1", "2"}
    for only in ([], "12", 1, [2.0**60], pd.DataFrame({"item": [1]})):
        with pytest.raises(ValueError, match="`only`"):
            model.recommend(frame, only=only)
    assert [len(model.recommend(frame, k)) for k in (5.0, np.int8(5), np.float32(5))] == [5] * 3
    for k in (5.5, "5", None, True, 0, math.nan, math.inf):
        with pytest.raises(ValueError, match="k must be a whole number"):
            model.recommend(frame, k)


@pytest.mark.parametrize("unusable", [("buy", -3), ("seen-in-ad", 1)], ids=["return", "ignored"])
@pytest.mark.parametrize("others", ["", "ac"], ids=["alone", "among-others"])
def test_a_user_with_no_usable_row_gets_the_trending_items(numbered, unusable, others):
    frame = histories(("b", "1", *unusable), *((user, "2", "view", 1) for user in others))
    lists, said = served_both_ways(frame)
    assert f"1 of the {len(frame)} users have no usable row" in said
    assert list(lists["user"]) == [user for user in sorted("b" + others) for _ in range(10)]
    best = lists[lists["user"] == "b"].iloc[0]
    assert (best["rank"], best["item"]) == (1, "77")
    assert math.exp(best["score"]) == pytest.approx(1 / 3, abs=0.03)  # every third row has it
    lists, _ = served_both_ways(frame, ["4", "77"])
    assert list(lists[lists["user"] == "b"]["item"]) == ["77", "4"]


def test_such_a_user_of_the_specs_own_log_or_of_a_pipe_gets_a_list_too(numbered):
    piped = histories(("a", "1", "view", 1), ("b", "1", "buy", -3)).to_csv(index=False)
    assert set(klmopd("recommend shop.yaml --histories -", piped).rows["user"]) == {"a", "b"}
    assert set(klmopd("recommend shop.yaml").rows["user"]) == {"returner", *shop_rows()["user"]}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.dictionaries(st.text("aZé1", min_size=1), st.booleans(), min_size=1), st.integers(1, 3))
def test_shared_lists_join_the_others_in_the_order_of_the_ids(has_history, size):
    known = sorted(user for user in has_history if has_history[user])
    blocks = (
        pd.DataFrame({"user": known[start : start + size], "item": "own"})
        for start in range(0, len(known), size)
    )
    others = sorted(has_history.keys() - known)
    rows = pd.concat(with_shared_list(blocks, others, pd.DataFrame({"item": ["x", "y"]})))
    assert list(rows.itertuples(index=False)) == [
        (user, item)
        for user in sorted(has_history)
        for item in (["own"] if has_history[user] else ["x", "y"])
    ]


def test_the_final_model_is_served_first_and_the_evaluation_model_on_request(trained):
    evaluation, mopd = (klmopd(f"recommend shop.yaml --arm {a}").out for a in ("kl-mopd", "mopd"))
    klmopd("train shop.yaml --final")
    final = klmopd("recommend --model results/shop+final --histories events.csv").out
    default = klmopd("recommend shop.yaml")
    assert default.out == final != evaluation
    assert "serving the final model" in default.err and "--no-final" in default.err
    assert klmopd("recommend shop.yaml --no-final").out == evaluation
    other_arm = klmopd("recommend shop.yaml --arm mopd --quiet")
    assert other_arm.out == mopd and "lacks the newest rows" in other_arm.err
    Path("results/shop").rename("elsewhere")
    assert "no trained model" in klmopd("recommend shop.yaml --no-final", code=2).err


def test_every_id_that_a_spreadsheet_would_evaluate_is_guarded():
    formulas = ["+A1+B1", "-A1", "@A1", "-1+2", "=A1", " =1", "@SUM(1)", "+1\n+A1", "-2+cmd|x!A0"]
    ordinary = ["-5", "+4420", "-1.5", "@bob", "@user42", "a=b", "A1+B1", "-"]
    assert list(guard_ids(pd.Series(formulas))) == [f"'{each}" for each in formulas]
    assert list(guard_ids(pd.Series(ordinary))) == ordinary
