"""Whole runs: nothing leaks, figures repeat, and odd logs run or say what is wrong."""

from pathlib import Path

import pandas as pd
import pytest
import safetensors.numpy

from tests.cli.driving import (
    DAY,
    REFERENCE_SYSTEMS,
    START,
    figures,
    klmopd,
    shop_rows,
    stored,
    table,
    write_shop,
)

BOTH = "train shop.yaml --arm kl-mopd --arm mopd"


def fitted(out):
    """The bytes of every array of every stage but reading and scoring."""
    names = [name for name in stored(out) if not name.startswith(("read", "evaluate", "baseline"))]
    arrays = {name: safetensors.numpy.load_file(Path(out, ".store", name)) for name in names}
    return {(name, key): a.tobytes() for name in arrays for key, a in arrays[name].items()}


def test_replacing_the_test_window_changes_no_id_model_or_calibration(trained):
    log = shop_rows()
    late = log["time"] >= log["time"][len(log) * 90 // 100]
    log.loc[late, "item"] = [f"a{number % 5}" for number in range(late.sum())]
    log.loc[late, "price"] *= 100
    log.loc[late & (log["event"] == "cart"), "event"] = "a-new-event"
    log.loc[late & (log["user"] == "u1"), "user"] = "a-new-user"
    write_shop(rows=log)
    klmopd(f"{BOTH} --out replaced")
    assert fitted("replaced") == fitted("results") != {}
    assert figures("replaced/shop")["metrics"] != figures("results/shop")["metrics"]


def test_validation_results_do_not_depend_on_the_test_window(shop):
    command, log = "train shop.yaml --set evaluation.window=validation", shop_rows()
    expected = klmopd(command).out
    log.loc[log["time"] >= log["time"][len(log) * 90 // 100], "item"] = "other"
    write_shop(rows=log)
    assert klmopd(f"{command} --out replaced").out == expected


def test_the_order_of_the_files_rows_does_not_matter(trained):
    write_shop(rows=shop_rows().sample(frac=1, random_state=0))
    klmopd(f"{BOTH} --out shuffled")
    assert figures("shuffled/shop") == figures("results/shop")


def test_figures_do_not_depend_on_other_seeds_the_order_of_arms_or_what_was_stored(shop):
    write_shop(model={"width": 8, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0.2})
    klmopd(f"{BOTH} --seeds 2")
    for command in ("calibrate shop.yaml", "train shop.yaml --arm mopd", "train shop.yaml"):
        klmopd(f"{command} --seed 1 --out alone")
    for name in ("metrics", "curves", "calibration"):
        together, alone = (table(f"{out}/shop/{name}.csv") for out in ("results", "alone"))
        assert together[together["seed"] == 1].reset_index(drop=True).equals(alone)
    assert together.groupby("seed")["weight"].first().is_unique


def test_items_that_only_share_a_basket_are_never_recalled_from_it(shop):
    # Every basket holds one fresh item twice, so any hit would come from the basket itself.
    rows = [
        (f"u{user}", f"i{user}-{day}", START + day * DAY, event, 1)
        for user in range(3)
        for day in range(20)
        for event in ("view", "buy")
    ]
    write_shop(rows=pd.DataFrame(rows, columns=shop_rows().columns))
    assert set(klmopd("train shop.yaml").rows["value"]) == {0}


def one_long_history():
    long = shop_rows(users=1, visits=5000).assign(user="busy")
    return pd.concat([shop_rows(users=10), long])


def by_day():
    """With a third of its rows on the last day."""
    log = shop_rows()
    day = (log.index * 9 // len(log)).to_numpy().clip(max=6)
    return log.assign(time=[f"2024-03-{1 + each:02}" for each in day])


@pytest.mark.parametrize(
    "make",
    [lambda: shop_rows(users=10), lambda: shop_rows(items=3), one_long_history, by_day],
    ids=["ten-users", "fewer-items-than-codes", "one-long-history", "by-day"],
)
def test_an_odd_log_runs_with_the_default_ids_and_model(shop, make):
    few = {"steps": 2, "batch_size": 64}
    write_shop(rows=make(), tokenizer={"steps": 2}, model={}, pretrain=few, teachers=few)
    rows = klmopd("train shop.yaml").rows
    assert rows["value"].between(0, 1).all()
    systems, objectives, cutoffs = 1 + len(REFERENCE_SYSTEMS), 3, 2
    assert len(rows.query("metric == 'recall'")) == systems * objectives * cutoffs
    assert table("results/shop/calibration.csv")["discrepancy"].gt(0).all()


def test_a_log_too_small_to_split_says_so(shop):
    write_shop(rows=shop_rows().assign(time=START))
    assert "too small" in klmopd("train shop.yaml", code=2).err
    assert not Path("results/shop").exists()
