"""Items of the table that have no rows: their IDs, their lists, and when they may be listed."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import yaml

from klmopd_cli import load_model
from klmopd_cli.models.factory import ModelFactory
from tests.cli.driving import DAY, SPEC, START, klmopd, shop_rows, table, write_shop

TRAIN = "train shop.yaml --arm joint-sft"
WIDE = {"beam": 40, "cutoffs": [40]}  # every item that may be listed is


def write_products(rows, launched=None, **sections):
    """`new` has the content of `i3`."""
    items = [(f"i{number}", f"kind{number} make{number}", "") for number in range(30)]
    products = [*items, ("new", "kind3 make3", launched or ""), ("blank", "", "")]
    pd.DataFrame(products, columns=["sku", "title", "launched"]).to_csv("products.csv", index=False)
    keys = {"path": "products.csv", "id": "sku", "text": ["title"], "available_from": "launched"}
    write_shop(rows=rows, data=yaml.safe_load(SPEC)["data"] | {"items": keys}, **sections)


def with_new_targets():
    """Also the times of the rows that hold `new`: in the test window, one for each user."""
    rows = shop_rows()
    late = rows[rows["time"] > rows["time"].quantile(0.91)].drop_duplicates("user", keep="last")
    rows.loc[late.index, "item"] = "new"
    return rows, late.loc[late["event"] == "view", "time"]


def cold_recall(rows):
    rows = rows.query("metric == 'recall_cold' and objective == 'click'")
    return rows.set_index("arm")["value"]


def test_an_item_with_no_rows_gets_an_id_beside_its_twin_and_can_be_recommended(shop):
    write_products(shop_rows(), tokenizer={"levels": 3, "codebook_size": 8, "steps": 3})
    klmopd(f"{TRAIN} --export model")
    ids = table("model/items.csv").set_index("item")
    assert "blank" not in ids.index and not ids.duplicated().any()
    assert ids.loc["new"].iloc[0] == ids.loc["i3"].iloc[0]
    lists = load_model("model", "cpu").recommend("events.csv", only=["new"])
    assert lists["item"].tolist() == ["new"] * 40


def test_an_item_is_listed_only_from_its_launch_on(shop):
    rows, times = with_new_targets()
    launch = int(times.sort_values().iloc[len(times) // 2])
    write_products(rows, launch, evaluation=WIDE)
    expected = (times >= launch).mean()
    assert 0 < expected < 1
    assert cold_recall(klmopd(TRAIN).rows)["joint-sft"] == pytest.approx(expected)


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_padded_batches_keep_to_the_launch_too(shop, monkeypatch, exclude_seen):
    rows, times = with_new_targets()
    launch = int(times.sort_values().iloc[len(times) // 2])
    write_products(rows, launch, evaluation=WIDE | {"exclude_seen": exclude_seen})
    plain = ModelFactory.batcher
    monkeypatch.setattr(ModelFactory, "batcher", lambda *its: replace(plain(*its), padded=True))
    found = cold_recall(klmopd("train shop.yaml").rows)
    assert found[["kl-mopd", "joint-sft"]].tolist() == pytest.approx([(times >= launch).mean()] * 2)


def test_without_a_table_no_item_that_lacks_rows_is_found(shop):
    write_shop(rows=with_new_targets()[0], evaluation=WIDE)
    assert set(cold_recall(klmopd(TRAIN).rows)) == {0}


@pytest.mark.parametrize(("launched", "is_served"), [("2024-01-01", True), ("2099-01-01", False)])
def test_serving_leaves_out_an_item_that_is_yet_to_launch(shop, launched, is_served):
    write_products(shop_rows(), launched)
    klmopd(f"{TRAIN} --final --export model")
    served = klmopd("recommend --model model --histories events.csv -k 40").rows
    assert ("new" in set(served["item"])) == is_served


def test_validation_knows_nothing_of_an_item_that_launches_in_the_test_window(shop):
    command = f"{TRAIN} --set evaluation.window=validation"
    write_products(shop_rows(), START + 29 * DAY)
    expected = klmopd(command).out
    Path("products.csv").write_text(Path("products.csv").read_text().replace("new,kind3", "x,y"))
    assert klmopd(f"{command} --out changed").out == expected


def test_a_changed_table_is_another_experiment(shop):
    write_products(shop_rows())
    before = klmopd(TRAIN).rows["fingerprint"][0]
    Path("products.csv").write_text(Path("products.csv").read_text().replace("make7", "make8"))
    assert klmopd(TRAIN).rows["fingerprint"][0] != before


def test_a_text_model_without_text_is_refused(shop):
    refused = klmopd("check shop.yaml --set tokenizer.text_model=any", code=2)
    assert "data.items names no text" in refused.err
