"""`train --final --from`, on the tiny shop."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from klmopd_cli import load_model, run_experiment
from tests.cli.driving import DAY, START, contents, full_disk, klmopd, shop_rows, table, write_shop
from tests.pipeline.make_fixture import FIXTURES

REFRESH = "train shop.yaml --final --from old --export new"
ROWS = shop_rows()
OLD_ROWS = ROWS[ROWS["time"] < START + 20 * DAY]
COLUMNS = {name: name for name in ("user", "item", "time", "event")}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = write_shop(tmp_path_factory.mktemp("start"), OLD_ROWS)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        klmopd("train shop.yaml --final --arm joint-sft --export old")
    return folder


@pytest.fixture
def grown(exported, shop):
    """The model `old` of the first 20 days, and the log of all 30."""
    shutil.copytree(exported / "old", "old")


def ids(folder):
    return {item: tuple(code) for item, *code in table(f"{folder}/items.csv").to_numpy()}


def same_weights(*folders):
    first, second = (load_model(folder).weights for folder in folders)
    return all(first[name].equal(second[name]) for name in first)


def with_new_items(rows, count):
    late = rows.tail(count).assign(item=[f"a{number}" for number in range(count)])
    return pd.concat([rows, late])


def test_ids_event_codes_and_scales_stay_while_items_come_and_go(grown):
    rows = with_new_items(ROWS[ROWS["item"] != "i3"], 3)
    rows = pd.concat([rows, rows.tail(9).assign(event="add")])
    write_shop(rows=rows.assign(price=rows["price"] * 2))
    before, said = contents("old"), klmopd(REFRESH).err
    old, new = ids("old"), ids("new")
    assert "i3" in old and new.items() >= old.items() and {*new} - {*old} == {"a0", "a1", "a2"}
    assert len({*new.values()}) == 33 and "30 items keep their IDs, and 3 get one" in said
    assert "does not know: 'add'" in said
    first, second = load_model("old"), load_model("new")
    for name in ("event_names.text", "weight_scale"):
        assert np.array_equal(*(each.arrays[f"vocabulary.{name}"] for each in (first, second)))
    assert {*second.recommend("events.csv", only=["a1"])["item"]} == {"a1"}
    assert contents("old") == before and not Path("results").exists()
    record = second.facts["refresh"]
    assert record["from"]["digest"] == first.facts["digest"]
    assert record["new_rows"] == (rows["time"] >= START + 20 * DAY).sum()


def test_the_statistics_are_those_of_a_full_training(grown):
    klmopd(REFRESH)
    klmopd("train shop.yaml --final --arm joint-sft --export full")
    new, full = load_model("new").arrays, load_model("full").arrays
    for name in ("cuts", "rates", "traits", "trending", "neighbours", "affinity"):
        assert np.array_equal(new[f"statistics.{name}"], full[f"statistics.{name}"]), name


def test_training_is_kept_only_if_it_helps_on_held_out_rows(grown):
    record = run_experiment("shop.yaml", final=True, from_model="old", export="new").attrs[
        "refresh"
    ]
    assert record["loss_after"] < record["loss_before"] and not same_weights("old", "new")
    assert "did not fall" in klmopd(f"{REFRESH} --set refresh.learning_rate=3").err
    assert same_weights("old", "new")


def test_it_repeats_and_may_replace_its_start_but_never_by_half(grown):
    klmopd(REFRESH)
    before, in_place = contents("old"), REFRESH.replace("new", "old")
    with full_disk(4000):
        klmopd(in_place, code=1)
    assert contents("old") == before
    klmopd(in_place)
    assert contents("old") == contents("new")


def test_with_no_newer_row_the_lists_stay_the_same(grown):
    write_shop(rows=OLD_ROWS)
    assert "no row is newer" in klmopd(REFRESH).err
    old, new = (load_model(name).recommend("events.csv") for name in ("old", "new"))
    assert old.equals(new)


def test_rows_too_few_to_train_on_wait_for_the_next_refresh(grown):
    write_shop(rows=ROWS.head(len(OLD_ROWS) + 40))
    assert "40 new rows are too few" in klmopd(REFRESH).err and same_weights("old", "new")
    write_shop(rows=ROWS.head(len(OLD_ROWS) + 80))
    assert "for 80 new rows" in klmopd(REFRESH.replace("old", "new")).err
    assert load_model("new").facts["refresh"]["count"] == 2


def test_score_knows_how_far_a_refreshed_model_has_read(grown):
    klmopd(f"{REFRESH} --set data.end={START + 24 * DAY}")
    assert {*klmopd("score shop.yaml --model new").rows["arm"]} == {"new"}
    klmopd(REFRESH)
    assert "trained on the test window" in klmopd("score shop.yaml --model new", code=2).err


@pytest.mark.parametrize(
    ("command", "rows", "reason"),
    [
        (REFRESH.replace("--final", ""), ROWS, "needs --final and --export"),
        (REFRESH.replace("--export new", ""), ROWS, "needs --final and --export"),
        (REFRESH.replace("old", "nowhere"), ROWS, "nowhere holds no model"),
        (f"{REFRESH} --arm mopd", ROWS, "holds only joint-sft"),
        (f"{REFRESH} --set model.width=16", ROWS, "model.width is 16, and the model's is 8"),
        (f"{REFRESH} --set tokenizer.levels=3", ROWS, "tokenizer.levels is 3"),
        (f"{REFRESH} --set tokenizer.ids=events.csv", ROWS, "made without tokenizer.ids"),
        (f"{REFRESH} --set objectives.cart.events=[cart]", ROWS, "objectives are click, revenue"),
        (f"{REFRESH} --set objectives.click.events=[cart]", ROWS, "click.events is ['cart']"),
        (f"{REFRESH} --set data.items.numbers=[price]", ROWS, "without data.items"),
        (f"{REFRESH} --set data.split=leave-one-out", ROWS, "only one is leave-one-out"),
        (f"{REFRESH} --force", OLD_ROWS[:-5], "this log ends earlier"),
        (REFRESH, ROWS.drop(OLD_ROWS.index), "only rows that are newer"),
        (REFRESH, ROWS[::4], "this log has only"),
        (REFRESH, ROWS.assign(item="x" + ROWS["item"]), "knows none of the log's items"),
        (REFRESH, with_new_items(ROWS, 35), "64 IDs, of which 34 are free, and 35 items are new"),
    ],
)
def test_what_does_not_fit_the_model_is_refused_with_the_reason(grown, command, rows, reason):
    write_shop(rows=rows)
    assert reason in klmopd(command, code=2).err and not Path("new").exists()


def test_open_keys_take_the_models_values_and_doubts_are_told(grown):
    rows = with_new_items(ROWS, 34)
    write_shop(rows=rows.assign(price=rows["price"] * 100), model={}, tokenizer={})
    said = klmopd(REFRESH).err
    assert "64 of the model's 64 IDs are taken" in said and "If its unit has changed" in said
    assert load_model("new").spec.model.width == 8


def test_an_item_of_the_table_alone_gets_an_id_beside_its_like(shop):
    def write_products(*further):
        brands = [f"i{number},b{number}" for number in range(30)]
        Path("products.csv").write_text("\n".join(["item,brand", *brands, *further]))

    items = {"path": "products.csv", "categories": ["brand"]}
    data = {"path": "events.csv", "columns": COLUMNS, "items": items}
    write_shop(data=data, tokenizer={"steps": 3, "codebook_size": 8, "levels": 3})
    write_products()
    klmopd("train shop.yaml --final --arm joint-sft --export old")
    write_products("launch,b7")
    klmopd(REFRESH)
    assert ids("new")["launch"][0] == ids("old")["i7"][0] and same_weights("old", "new")
    assert len(load_model("new").recommend("events.csv", only=["launch"])) == 40
    Path("products.csv").write_text("item,brand\ni1,\ni2,")
    assert "now has none for any item" in klmopd(REFRESH, code=2).err


def test_sequences_without_times_are_refreshed_once_they_have_grown(shop):
    def write_sequences(rows):
        lines = [" ".join([user, *own["item"]]) for user, own in rows.groupby("user")]
        Path("lines.txt").write_text("\n".join(lines))

    rows = shop_rows(users=60, visits=6)
    write_shop(data={"preset": "sequences", "path": "lines.txt"}, objectives=None)
    write_sequences(rows[:-100])
    klmopd("train shop.yaml --final --export old")
    write_sequences(rows)
    assert "fine-tuned" in klmopd(REFRESH).err
    write_sequences(rows[:-101])
    assert "so it is the older" in klmopd(REFRESH, code=2).err


@pytest.mark.parametrize("has_times", [False, True])
def test_the_last_rows_that_a_model_left_out_are_new_to_it(shop, has_times):
    rows = shop_rows(users=60, visits=6).drop_duplicates(["user", "time"])
    rows.loc[len(rows) + 99] = [
        "u99",
        "i0",
        rows["time"].max() + 1,
        "view",
        1,
    ]  # the newest, and trained on
    lines = [" ".join([user, *own["item"]]) for user, own in rows.groupby("user")]
    Path("lines.txt").write_text("\n".join(lines))
    timed = {"path": "events.csv", "columns": {"user": "user", "item": "item", "time": "time"}}
    data = timed if has_times else {"preset": "sequences", "path": "lines.txt"}
    write_shop(rows=rows, data=data | {"split": "leave-one-out"}, objectives={"next": {}})
    klmopd("train shop.yaml --export old")
    assert "for 60 new rows" in klmopd(REFRESH).err


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_an_earlier_format_is_a_start(shop, version):
    shutil.copytree(FIXTURES / f"format-{version}", ".", dirs_exist_ok=True)
    rows = table("events.csv")
    later = with_new_items(rows.assign(time=rows["time"] + 30 * DAY), 2)
    pd.concat([rows, later]).to_csv("events.csv", index=False)
    assert "fine-tuned" in klmopd(REFRESH.replace("old", "model")).err
    assert ids("new").items() > ids("model").items()
    assert len(load_model("new").recommend("events.csv", only=["a0"])) > 0
