"""`init --items`, and what `check` says of an item table."""

import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.cli.driving import klmopd, shop_rows

IDS = [f"i{number}" for number in range(30)]  # the shop's
WITH_TITLES = "check shop.yaml --set data.items='{path: products.csv, text: title}'"


def write_products(ids, **columns):
    titles = {"title": [f"mug number {number}" for number in range(len(ids))]}
    pd.DataFrame({"sku": ids} | titles | columns).to_csv("products.csv", index=False)


def proposed(options, log="events.csv"):
    outcome = klmopd(f"init {log} --items {options}")
    items = yaml.safe_load(outcome.out)["data"]["items"]
    assert Path(items.pop("path")).is_absolute()
    return items, outcome.err


def test_check_counts_what_only_the_log_or_only_the_table_has(shop):
    write_products([*IDS[3:], "new", "newer"], title=["", *["mug"] * 28])
    outcome = klmopd(WITH_TITLES)
    assert outcome.facts["items with rows and no content"] == "4"
    assert outcome.facts["items with content and no rows"] == "2"
    assert outcome.facts["item table: empty cells: title"] == "1"
    assert outcome.facts["items with no rows are candidates"] == "always"
    assert "item table" not in outcome.err


def test_check_says_when_new_items_are_candidates_and_warns_of_thin_content(shop):
    write_products(IDS[:3], day=["2023-01-01", "", "2023-01-02"], title="")
    outcome = klmopd(f"{WITH_TITLES} --set data.items.available_from=day")
    candidates = outcome.facts["items with no rows are candidates"]
    assert candidates == "from their available_from time, or always for the 1 without one"
    assert "no content: 30 of 30" in outcome.err
    assert "'title' is empty for every item" in outcome.err


def test_ids_spelt_differently_are_counted_with_an_example(shop):
    rows = shop_rows().replace({"item": {"i0": "10", "i1": "0011", "i2": "12", "i3": "A13"}})
    rows.to_csv("events.csv", index=False)
    write_products(["10.00", "11", "SKU-12", "B13", "I4", "I5", *IDS[6:]])
    outcome = klmopd(WITH_TITLES)
    start = "IDs that differ from the table's in "
    found = {key.removeprefix(start): n for key, n in outcome.facts.items() if start in key}
    assert found == {"case": "2", "a trailing .0": "1", "leading zeros": "1", "a prefix": "1"}
    assert "leading zeros: the log has '0011' and the table '11'" in outcome.err


@pytest.mark.parametrize(
    ("spelt", "cause"), [("shop:{}", "differ in a prefix"), ("{}x", "example")]
)
def test_a_table_with_none_of_the_logs_items_is_refused(shop, spelt, cause):
    write_products([spelt.format(item) for item in IDS])
    assert cause in klmopd(WITH_TITLES, code=2).err


def test_the_tables_path_leads_from_the_spec(shop, monkeypatch):
    write_products(IDS)
    spec = yaml.safe_load(Path("shop.yaml").read_text())
    spec["data"]["items"] = {"path": "products.csv", "text": "title"}
    Path("shop.yaml").write_text(yaml.safe_dump(spec))
    monkeypatch.chdir(shop.parent)
    assert klmopd(f"check {shop.name}/shop.yaml").facts["item table: items"] == "30"


def test_init_sorts_the_columns_and_names_those_that_it_leaves_out(shop):
    numbers = range(30)
    write_products(
        [f"other-{n}" for n in numbers],
        ref=IDS,
        maker=["Acme", "Zed & Co", ""] * 10,
        category_id=[n % 4 for n in numbers],
        tags=["red, big", "big"] * 15,
        sale_price=[n + 0.5 for n in numbers],
        launch_date=["2023-01-01", "2023-06-01"] * 15,
        updated=["2024-01-01", "2024-06-01"] * 15,
        units_sold=numbers,
        numRatings=numbers,
        embedding=[[n + 0.5, -0.25] for n in numbers],
        image=[f"img/{n}.jpg" for n in numbers],
    )
    items, remarks = proposed("products.csv")
    assert items == {
        "id": "ref",
        "text": ["title"],
        "categories": ["maker", "category_id", "tags"],
        "numbers": ["sale_price"],
        "available_from": "launch_date",
        "list_separator": ",",
    }
    outcomes, times, others = remarks.splitlines()
    assert "outcomes" in outcomes and outcomes.endswith(": units_sold, numRatings")
    assert times.endswith(": updated") and others.endswith(": sku, embedding, image")
    assert (
        proposed("products.csv --set data.items.numbers=units_sold")[0]["numbers"] == "units_sold"
    )


def test_init_tells_the_id_from_a_row_number_or_asks(shop):
    shop_rows().replace({"item": {"^i": ""}}, regex=True).to_csv("events.csv", index=False)
    frame = pd.DataFrame({"ref": range(29, -1, -1), "name": IDS})
    frame.to_csv("products.csv")
    assert proposed("products.csv")[0] == {"id": "ref", "text": ["name"]}
    frame.to_csv("products.csv", index_label="shelf")
    items, remarks = proposed("products.csv")
    assert items["id"] == {"choose": ["shelf", "ref"]} and "TO SETTLE FIRST" in remarks


def test_init_takes_from_the_log_the_columns_that_go_with_the_item(shop):
    rows = shop_rows()
    rows.assign(name="a mug " + rows["item"], city=rows.user + " town").to_csv("events.csv")
    assert proposed("events.csv")[0] == {"id": "item", "text": ["name"], "numbers": ["price"]}


def test_init_knows_attributes_and_tables_without_a_header(shop):
    Path("attributes.json").write_text(json.dumps({item: [1, 2] for item in IDS}))
    assert proposed("attributes.json") == ({}, "")
    Path("films.dat").write_text("".join(f"{i}::Film {i} (1995)::Drama|{i[:2]}\n" for i in IDS))
    columns = {"id": "column1", "text": ["column2"], "categories": ["column3"]}
    assert proposed("films.dat") == (columns | {"header": ["column1", "column2", "column3"]}, "")


def test_check_counts_the_items_with_rows_before_their_launch(shop):
    fact = "items with rows before their available_from time"
    write_products([*IDS[:4], "new"], day=["2030-01-01"] * 2 + ["2020-01-01", "", "2030-01-01"])
    assert klmopd(f"{WITH_TITLES} --set data.items.available_from=day").facts[fact] == "2"
    assert fact not in klmopd("check shop.yaml --set data.items.numbers=price").facts


def test_tune_warns_of_the_item_table_as_train_does(shop):
    write_products(IDS[:3])
    command = WITH_TITLES.replace("check", "tune --trials 1 --arm joint-sft")
    assert "no content: 27 of 30" in klmopd(command).err


@pytest.fixture
def sequences(shop):
    lines = [" ".join([user, *own["item"]]) for user, own in shop_rows().groupby("user")]
    Path("Toys.txt").write_text("\n".join(lines))
    attributes = {item: [number % 3, 4, 5] for number, item in enumerate(IDS)}
    Path("Toys_item2attributes.json").write_text(json.dumps(attributes))


def test_init_does_not_take_attributes_for_sequences(sequences):
    assert "seems to describe items" in klmopd("init Toys_item2attributes.json", code=2).err
    klmopd("init Toys_item2attributes.json --set data.preset=sequences")


@pytest.mark.parametrize(
    "command",
    [
        "init Toys.txt --items Toys.txt",
        "check toys.yaml --set data.items.path=Toys.txt",
        "check toys.yaml --set data.items.text=title",
    ],
)
def test_sequences_are_no_item_table(sequences, command):
    Path("toys.yaml").write_text("data: {preset: sequences, path: Toys.txt}")
    assert "Toys.txt holds sequences" in klmopd(command, code=2).err


def test_init_adds_attributes_to_sequences_too_large_to_read_whole(sequences, monkeypatch):
    monkeypatch.setattr("klmopd_cli.ingest.init.proposal.TRIAL_BYTES", 0)
    assert proposed("Toys_item2attributes.json", "Toys.txt")[0] == {}
