import subprocess
import sys
from pathlib import Path

import pytest

from klmopd_cli import load_model
from klmopd_cli.errors import InputError
from klmopd_cli.pipeline.examples import example_lists
from tests.cli.driving import REFERENCE_SYSTEMS, klmopd, shop_rows

FOLDER = Path("results/shop")


def test_examples_show_the_logs_rows_and_the_lists_that_the_model_serves(trained):
    examples, log = example_lists(FOLDER, 3), shop_rows()
    assert list(examples.columns) == ["user", "time", "system", "items"]
    assert examples.groupby(["user", "time"]).ngroups == 3
    model = load_model(FOLDER, "cpu", "mopd")
    for (user, time), rows in examples.groupby(["user", "time"]):
        items = dict(zip(rows["system"], rows["items"], strict=True))
        assert set(items) == {"history", "targets", "kl-mopd", "mopd"} | REFERENCE_SYSTEMS
        own = log[log["user"] == user].sort_values(["time", "item"])
        history = own[own["time"] < time.timestamp()]
        assert items["history"] == list(history["item"])[::-1][:5]
        assert items["targets"] == list(own[own["time"] == time.timestamp()]["item"])
        assert items["mopd"] == list(model.recommend(history, 5)["item"])


def test_someones_own_lists_are_shown_with_the_items_that_the_log_lacks(trained):
    Path("mine.csv").write_text("request,rank,item\n0,1,elsewhere\n0,2,i3\n")
    klmopd("score shop.yaml mine.csv")
    first, *others = example_lists(FOLDER, 10**6).query("system == 'mine'")["items"]
    assert first == ["elsewhere", "i3"]
    assert others and not any(others)


def test_cleaned_lists_are_a_clear_error_and_train_brings_them_back(trained):
    before = example_lists(FOLDER, 2)
    klmopd("clean shop")
    with pytest.raises(InputError, match="cleaned"):
        example_lists(FOLDER, 2)
    klmopd("train shop.yaml")
    kept = before[before["system"] != "mopd"].reset_index(drop=True)
    assert example_lists(FOLDER, 2).equals(kept)


def test_examples_and_requests_need_no_torch(trained):
    script = """
import pathlib, sys
from klmopd_cli.cli.main import run
from klmopd_cli.pipeline.examples import example_lists
assert len(example_lists(pathlib.Path("results/shop"), 1))
assert run("requests shop.yaml --to split".split()) == 0 and "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
