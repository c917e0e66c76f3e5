"""Sequence files and leave-one-out, through the real command."""

import json
import math
import random
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from klmopd_cli.serving.model import load_model
from tests.cli.driving import klmopd, table, write_shop


def make_sequences():
    chance = random.Random(0)
    weights = [1 / (1 + item) for item in range(40)]
    made = {u: chance.choices(range(40), weights, k=chance.randint(5, 9)) for u in range(60)}
    made[0][-1], made[1][-2] = 98, 99  # items with no training row
    return {str(user): [*map(str, items)] for user, items in made.items()}


SEQUENCES = make_sequences()


@pytest.fixture(scope="module")
def trained_sequences(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sequences")
    (folder / "log.json").write_text(json.dumps(SEQUENCES))
    data = {"preset": "sequences", "path": "log.json"}
    evaluation = {"beam": 8, "cutoffs": [3, 5], "exclude_seen": False}
    write_shop(folder, data=data, objectives={"a": {}, "b": {}}, evaluation=evaluation)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        klmopd("train shop.yaml --export model")
    return folder


@pytest.fixture
def here(trained_sequences, tmp_path, monkeypatch):
    shutil.copytree(trained_sequences, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def joint(rows, system):
    rows = rows.query("arm == @system and objective == 'joint' and metric in ['recall', 'ndcg']")
    return {(row.metric, row.k): row.value for row in rows.itertuples()}


def test_popular_matches_a_plain_count(here):
    counts = Counter(item for items in SEQUENCES.values() for item in items[:-2])
    ids = pd.Series(list(counts), dtype=object)
    lot = dict(zip(ids, pd.util.hash_pandas_object(ids, index=False), strict=True))
    top = sorted(counts, key=lambda item: (-counts[item], lot[item]))
    ranks = [top.index(items[-1]) + 1 for items in SEQUENCES.values() if items[-1] in top]
    expected = {("recall", k): sum(rank <= k for rank in ranks) / 60 for k in (3, 5)}
    for k in (3, 5):
        expected["ndcg", k] = sum(1 / math.log2(1 + rank) for rank in ranks if rank <= k) / 60
    assert joint(table("results/shop/metrics.csv"), "popular") == pytest.approx(expected)
    assert expected["recall", 5] > expected["recall", 3] > 0


@pytest.mark.parametrize(("window", "held_out"), [("test", 1), ("validation", 2)])
def test_the_training_file_has_no_target_and_no_date(here, window, held_out):
    klmopd(f"requests shop.yaml --to split --set evaluation.window={window}")
    train, requests, catalogue = (
        pd.read_parquet(f"split/{name}.parquet") for name in ("train", "requests", "catalogue")
    )
    by_user = {user: list(rows["item"]) for user, rows in train.groupby("user")}
    assert by_user == {user: items[:-2] for user, items in SEQUENCES.items()}
    positions = {user: len(items) - held_out for user, items in SEQUENCES.items()}
    assert dict(zip(requests["user"], requests["time"], strict=True)) == positions
    assert {*catalogue["item"]} == {item for items in SEQUENCES.values() for item in items}


def test_only_lists_that_find_too_much_seem_to_look_ahead(here):
    Path("cold.csv").write_text("user,rank,item\n0,1,98\n")
    outcome = klmopd("score shop.yaml cold.csv")
    assert joint(outcome.rows, "cold")["recall", 3] == pytest.approx(1 / 60)
    assert "look ahead" not in outcome.err
    assert "newer rows" not in outcome.err
    answers = "".join(f"{user},1,{items[-1]}\n" for user, items in SEQUENCES.items())
    Path("answers.csv").write_text("user,rank,item\n" + answers)
    assert "look ahead" in klmopd("score shop.yaml answers.csv").err


def test_a_model_is_scored_only_on_the_split_that_it_was_trained_on(here):
    scored = joint(klmopd("score shop.yaml --model model --name again").rows, "again")
    assert scored == joint(table("results/shop/metrics.csv"), "kl-mopd")
    klmopd("score shop.yaml --model model --set evaluation.window=validation")
    # In an earlier state of the log, the targets are rows that the model has trained on.
    Path("old.json").write_text(json.dumps({u: items[:-2] for u, items in SEQUENCES.items()}))
    refusal = klmopd("score shop.yaml --model model --set data.path=old.json", code=2).err
    assert "may have been trained on the test window" in refusal
    klmopd("train shop.yaml --final --export final")
    refusal = klmopd("score shop.yaml --model final", code=2).err
    assert "trained with --final" in refusal
    assert "1970" not in refusal


def test_a_model_of_the_split_by_time_has_seen_some_users_last_rows(trained):
    command = "score shop.yaml --model results/shop --name old --set data.split=leave-one-out"
    assert "may have been trained on the test window" in klmopd(command, code=2).err


def test_histories_are_served_alike_from_lines_and_from_a_frame(here):
    served = klmopd("recommend --model model --histories - -k 3", "7 1 2 3\n10 0 4\n8\n")
    assert list(served.rows["user"]) == ["10"] * 3 + ["7"] * 3 + ["8"] * 3
    assert "1 of the 3 users have no usable row" in served.err
    frame = pd.DataFrame({"user": [7, 10, 7, 10, 7], "item": [1, 0, 2, 4, 3]})
    lists = load_model("model", "cpu").recommend(frame, 3)
    assert lists.to_dict("records") == served.rows[:6].to_dict("records")
