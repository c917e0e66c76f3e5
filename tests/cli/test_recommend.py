import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest

from klmopd_cli import load_model
from tests.cli.driving import DAY, START, klmopd, shop_rows, stored, table, write_shop

ODD_IDS = ["007", "7", "NA", "null", "1e5", "12345678901234567890"]
HEADER = "user,item,time,event,price\n"
LATER = START + 40 * DAY


def lists(rows):
    return rows.groupby("user")["item"].agg(list).to_dict()


@pytest.mark.parametrize("copying", [True, False])
def test_recall_worked_out_from_the_lists_is_the_reported_figure(shop, copying):
    log = shop_rows()
    cut = log["time"][len(log) * 90 // 100]
    log.loc[(log["time"] >= cut) & (log.index % 4 == 0), "item"] = "launched-late"
    write_shop(rows=log, evaluation={"beam": 20, "cutoffs": [20]})
    settings = "" if copying else "--set model.copy_history=false --set model.suggestions=null"
    reported = klmopd(f"train shop.yaml {settings}").rows.query("arm == 'kl-mopd'")

    # Each target row becomes a user of its own, with the rows that came before it.
    targets = log[log["time"] >= cut]
    histories = pd.concat(
        log[(log["user"] == row.user) & (log["time"] < row.time)].assign(user=row.Index)
        for row in targets.itertuples()
    )
    served = klmopd(f"recommend shop.yaml {settings} --histories - -k 20", histories.to_csv())
    top = lists(served.rows)
    assert any("launched-late" in items for items in top.values()) == copying
    for objective, event in (("click", "view"), ("revenue", "buy")):
        total = hits = gain = 0
        for row in targets[targets["event"] == event].itertuples():
            weight, items = row.price if event == "buy" else 1, top[str(row.Index)]
            total += weight
            if row.item in items:
                hits += weight
                gain += weight / math.log2(items.index(row.item) + 2)
        value = reported[reported["objective"] == objective].set_index("metric")["value"]
        assert hits
        assert (value["recall"], value["ndcg"]) == pytest.approx((hits / total, gain / total))


def test_every_user_of_the_log_gets_k_distinct_items_best_first(trained):
    outcome = klmopd("recommend shop.yaml -k 12")
    assert outcome.out.startswith("user,rank,item,score\n")
    assert set(outcome.rows["user"]) == set(shop_rows()["user"])
    for _, rows in outcome.rows.groupby("user"):
        assert list(rows["rank"]) == list(range(1, 13))
        assert rows["item"].is_unique
        assert rows["score"].is_monotonic_decreasing


def test_json_and_csv_agree_across_blocks_of_users(trained, monkeypatch):
    whole = klmopd("recommend shop.yaml").rows
    monkeypatch.setattr("klmopd_cli.models.sizes.search_batch", lambda *_: 8)
    monkeypatch.setattr("klmopd_cli.evaluation.lists.BLOCK_BATCHES", 2)
    rows = klmopd("recommend shop.yaml").rows
    assert json.loads(klmopd("recommend shop.yaml --format json").out) == rows.to_dict("records")
    assert lists(rows) == lists(whole)


def test_seen_items_can_be_left_out_and_lists_kept_to_the_stock(trained):
    stock = {f"i{number}" for number in range(0, 30, 4)}
    Path("stock.txt").write_text("\n".join(stock))
    seen = lists(shop_rows())
    top = lists(klmopd("recommend shop.yaml --exclude-seen --only stock.txt -k 8").rows)
    assert {user: set(items) for user, items in top.items()} == {
        user: stock - set(items) for user, items in seen.items()
    }


def test_a_user_with_only_unknown_items_gets_a_full_list(trained):
    rows = f"{HEADER}new,x,{LATER},view,1\nmixed,x,{LATER},view,1\nmixed,i3,{LATER},options,1\n"
    outcome = klmopd("recommend shop.yaml --histories - -k 50", rows)
    assert "1 of the histories' 2 items are new" in outcome.err
    everything = {"x", *shop_rows()["item"]}
    assert [set(items) for items in lists(outcome.rows).values()] == [everything] * 2


def test_an_export_serves_the_same_lists_without_the_log_or_the_results(trained):
    klmopd("train shop.yaml --arm mopd --export model")
    expected = klmopd("recommend shop.yaml --arm mopd").rows
    assert not expected.equals(klmopd("recommend shop.yaml").rows)
    shutil.rmtree("results")
    Path("shop.yaml").unlink()
    Path("events.csv").rename("today.csv")
    Path("model").rename("shipped")
    assert klmopd("recommend --model shipped --histories today.csv").rows.equals(expected)
    from_python = load_model("shipped").recommend(shop_rows())
    assert from_python.to_dict("records") == expected.to_dict("records")
    assert (
        "holds only mopd"
        in klmopd("recommend --model shipped --histories today.csv --arm kl-mopd", code=2).err
    )


def test_a_final_model_knows_the_newest_items_and_writes_no_metrics(shop):
    log = shop_rows()
    log.loc[len(log) - 1, "item"] = "newest"
    write_shop(rows=log)
    assert klmopd("train shop.yaml --final --export model").out == ""
    assert not list(Path("results").rglob("metrics.csv"))
    assert "newest" in set(table("model/items.csv")["item"])
    exported = klmopd("recommend --model model --histories events.csv").out
    assert klmopd("recommend shop.yaml --final").out == exported
    klmopd("calibrate shop.yaml")
    assert klmopd("recommend shop.yaml").out == exported


@pytest.mark.parametrize(
    "options", ["--arm forward-kl", "--seed 1", "--set distill.steps=1", "--final"]
)
def test_recommend_never_trains_and_names_a_command_that_does(trained, options):
    before = stored()
    message = klmopd(f"recommend shop.yaml {options}", code=2).err
    assert message.endswith(f"run: klmopd train shop.yaml {options}\n")
    assert stored() == before
    klmopd(message.partition("run: klmopd ")[2])
    assert len(klmopd(f"recommend shop.yaml {options}").rows) == 40 * 10


def test_a_model_of_an_older_log_is_served_only_when_named(trained):
    expected = klmopd("recommend shop.yaml").out
    shutil.copy("events.csv", "old.csv")
    write_shop(rows=shop_rows()[1:])
    assert "--model results/shop" in klmopd("recommend shop.yaml", code=2).err
    assert klmopd("recommend --model results/shop --histories old.csv").out == expected


def test_odd_ids_come_back_as_typed_and_formulas_stay_text(shop):
    names = [*ODD_IDS, "[bold]x", "=1+1"]
    log = shop_rows(users=24, items=8)
    log["item"] = [names[int(item[1:])] for item in log["item"]]
    log["user"] = log["user"].replace({f"u{number}": name for number, name in enumerate(names)})
    write_shop(rows=log)
    klmopd("train shop.yaml")
    in_csv = {*names[:-1], "'=1+1"}
    rows = klmopd("recommend shop.yaml").rows
    assert set(rows["item"]) == set(table("results/shop/items/seed-0.csv")["item"]) == in_csv
    assert set(rows["user"]) >= in_csv
    exact = json.loads(klmopd("recommend shop.yaml --format json").out)
    assert {row["item"] for row in exact} == set(names)
    assert "[bold]x" in klmopd("recommend shop.yaml --format table").out


def test_own_ids_are_kept_and_their_gaps_and_collisions_are_named(shop):
    given = {f"i{number}": (number % 28 // 6, number % 28 % 6) for number in range(29)}
    Path("ids.csv").write_text(
        "item,a,b\n" + "".join(f"{i},{a},{b}\n" for i, (a, b) in given.items())
    )
    write_shop(tokenizer={"ids": "ids.csv"})
    said = klmopd("train shop.yaml --export model --quiet").err
    assert "lacks 1 of the catalogue's 30 items" in said
    assert "share their ID" in said
    codes = table("results/shop/items/seed-0.csv").set_index("item")
    assert not codes.duplicated().any()
    assert {item: tuple(codes.loc[item])[:2] for item in given} == given
    Path("ids.csv").unlink()
    assert len(klmopd("recommend --model model --histories events.csv").rows) == 40 * 10


def test_own_embeddings_decide_which_items_share_a_first_token(shop):
    rows = "".join(f"i{n},{10 * (n % 2) - 5},{n / 1000}\n" for n in range(30))
    Path("vectors.csv").write_text("item,x,y\n" + rows)
    write_shop(tokenizer={"embeddings": "vectors.csv", "levels": 3, "codebook_size": 8})
    klmopd("calibrate shop.yaml")
    first = table("results/shop/items/seed-0.csv").set_index("item")["token_1"]
    even, odd = ({first[f"i{n}"] for n in range(start, 30, 2)} for start in (0, 1))
    assert even.isdisjoint(odd)
