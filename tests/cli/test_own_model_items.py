"""`requests` and `score` with an item table."""

import pandas as pd
import pytest

from tests.cli.driving import klmopd, shop_rows, table, write_shop

LOG = shop_rows()
USER, END = LOG["user"].iloc[-1], int(LOG["time"].max())
COLUMNS = {"user": "user", "item": "item", "time": "time", "event": "event"}
PRODUCTS = {"path": "products.csv", "id": "sku", "text": "title", "available_from": "launched"}
FUTURE = [f"future-{number}" for number in range(6)]


def write(launches, rows):
    launches = dict.fromkeys(rows["item"], "") | launches
    products = pd.DataFrame(launches.items(), columns=["sku", "launched"])
    products.assign(title="a mug").to_csv("products.csv", index=False)
    data = {"path": "events.csv", "columns": COLUMNS, "items": PRODUCTS}
    write_shop(rows=rows, data=data)
    klmopd("requests shop.yaml --to split")
    return pd.read_parquet("split/requests.parquet")


@pytest.fixture
def asked(shop):
    """The two last requests, which both ask for `fresh`. It is launched at the second's time."""
    late = pd.DataFrame([(USER, "fresh", END + n, "view", 1) for n in (1, 2)], columns=LOG.columns)
    launches = {"fresh": END + 2, "i0": END + 9, "unsold": ""} | dict.fromkeys(FUTURE, END + 9)
    return write(launches, pd.concat([LOG, late])).query("user == @USER")[-2:]


def score(owners, items):
    top = pd.DataFrame({"rank": range(1, len(items) + 1), "item": items})
    owners.merge(top, how="cross").to_csv("lists.csv", index=False)
    outcome = klmopd("score shop.yaml lists.csv")
    notes = table("results/shop/diagnostics.csv").set_index("quantity")["value"]
    figures = outcome.rows.set_index(["objective", "metric", "k"])["value"]
    return figures.get(("click", "recall_cold", 3)), notes["entries_too_early"], outcome.err


def test_the_catalogue_has_a_time_for_the_items_without_training_rows(asked):
    times = pd.read_parquet("split/catalogue.parquet").set_index("item")["available_from"]
    assert set(times.index) == {*LOG["item"], "fresh", "unsold", *FUTURE}
    seconds = {item: time.timestamp() for item, time in times.dropna().items()}
    assert seconds == {"fresh": END + 2} | dict.fromkeys(FUTURE, END + 9)


def test_early_entries_are_dropped_and_counted_and_the_others_move_up(asked):
    recall, dropped, said = score(asked[["request"]][1:], [*FUTURE, "unsold", "i0", "fresh"])
    assert (recall, dropped) == (1 / 2, 6)
    assert "6 entries list an item before its available_from time, such as 'future-0'" in said
    assert "look ahead" not in said and "take up their slots" not in said


def test_an_early_target_is_a_miss_and_a_sign_of_looking_ahead(asked):
    recall, dropped, said = score(asked[["request"]][:1], ["fresh"])
    assert (recall, dropped) == (0, 1)
    assert "1 hits are on items that did not exist yet" in said


def test_a_list_by_user_may_hold_an_item_that_is_launched_between_requests(asked):
    recall, _, said = score(asked[["user"]][:1], ["fresh"])
    assert recall == 1 / 2 and "look ahead" not in said


def test_unsold_items_do_not_make_an_honest_list_suspect(shop):
    log = shop_rows(users=200, items=6, visits=3)
    asked = write({f"unsold-{number}": "" for number in range(58)}, log)
    assert "look ahead" not in score(asked[["request"]], [f"i{n}" for n in range(5)])[2]
