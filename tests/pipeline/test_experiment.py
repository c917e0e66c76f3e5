"""`run_experiment`, and a floor under the quality of what it trains."""

import random

import pandas as pd
import pytest

from klmopd_cli import run_experiment
from tests.cli.driving import DAY, START, klmopd, write_shop


def test_it_returns_the_rows_that_the_command_prints(shop):
    metrics = run_experiment("shop.yaml", arms=["mopd"], seeds=[1], out="python")
    printed = klmopd("train shop.yaml --arm mopd --seed 1").rows
    pd.testing.assert_frame_equal(metrics, printed, check_dtype=False, rtol=0, atol=0)
    assert metrics.attrs["folder"] == "python/shop"


def test_it_warns_as_the_command_does(shop, caplog):
    run_experiment("shop.yaml", arms=[])
    assert caplog.messages == klmopd("calibrate shop.yaml --quiet").err.splitlines() != []


@pytest.mark.parametrize(
    "arguments",
    [{"arms": "mopd"}, {"arms": ["mpod"]}, {"seeds": 0}, {"seeds": [-1]}, {"overrides": ["a=1"]}],
    ids=str,
)
def test_bad_arguments_raise_a_value_error_before_anything_is_written(shop, arguments):
    with pytest.raises(ValueError):
        run_experiment("shop.yaml", **arguments)
    assert not (shop / "results").exists()


def planted_rows(users=400, items=200):
    """A user views an item and then its partner. Their purchases are of a staple of their own."""
    chance, rows = random.Random(0), []
    for user in range(users):
        staple = f"s{chance.randrange(items)}"
        for second in chance.sample(range(0, 30 * DAY, 600), 8):
            first = chance.randrange(items)
            for offset, item in enumerate([f"a{first}", f"b{first}"]):
                rows.append((user, item, START + second + offset, "view", 1))
            if chance.random() < 0.5:
                rows.append((user, staple, START + second + 2, "buy", 1))
    return pd.DataFrame(rows, columns=["user", "item", "time", "event", "price"])


def test_the_model_finds_planted_partners_and_staples(shop):
    stages = {name: {"steps": 40} for name in ("pretrain", "teachers", "distill")}
    sizes = {"tokenizer": {"steps": 20}, "model": {"width": 16, "suggestions": 6}}
    write_shop(rows=planted_rows(), evaluation={"beam": 10, "cutoffs": [2]}, **sizes, **stages)
    metrics = run_experiment("shop.yaml").query("metric == 'recall'")
    recall = metrics.set_index(["arm", "objective"])["value"]
    # Half of the views are partners, and nearly every purchase repeats an earlier one.
    assert recall["kl-mopd", "click"] > 0.4 > 10 * recall["popular", "click"]
    assert recall["kl-mopd", "revenue"] > 0.8 > 10 * recall["recent", "revenue"]
