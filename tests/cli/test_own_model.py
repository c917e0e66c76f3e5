"""`requests` and `score`, through the real command."""

import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.driving import contents, klmopd, shop_rows, table, write_shop

FIGURE = ["objective", "metric", "k"]
LOG = shop_rows()
CUT = LOG["time"][len(LOG) * 90 // 100]
TESTED = LOG[LOG["time"] >= CUT]
POPULAR = list(LOG[LOG["time"] < CUT]["item"].value_counts().sort_index().nlargest(5).index)


def requests(options=""):
    klmopd(f"requests shop.yaml --to split {options}")
    return pd.read_parquet("split/requests.parquet")


def same_list(owners, items=POPULAR):
    top = pd.DataFrame({"rank": range(1, len(items) + 1), "item": items})
    return owners.merge(top, how="cross")


def score(lists, options="", code=0):
    lists.to_csv("lists.csv", index=False)
    return klmopd(f"score shop.yaml lists.csv {options}", code=code)


def figures_of(system, name="metrics", experiment="shop"):
    rows = table(f"results/{experiment}/{name}.csv").query("arm == @system")
    return rows.drop(columns="arm").to_dict("records")


def notes_of(system):
    return {row["quantity"]: row["value"] for row in figures_of(system, "diagnostics")}


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_lists_made_from_the_files_alone_reproduce_the_rules(trained, exclude_seen, monkeypatch):
    write_shop(evaluation={"beam": 8, "cutoffs": [3, 5], "exclude_seen": exclude_seen})
    klmopd("train shop.yaml")
    requests()
    monkeypatch.setattr("sys.argv", ["", "split", "5"])
    runpy.run_path(str(Path(__file__).with_name("rules_from_files.py")))
    for rule in ("popular", "recent"):
        outcome = klmopd(f"score shop.yaml split/my-{rule}.csv")
        assert "look ahead" not in outcome.err
        assert outcome.rows.drop(columns="arm").to_dict("records") == figures_of(rule) != []
        assert figures_of(f"my-{rule}", "user_groups") == figures_of(rule, "user_groups")
        own = {"external": 1, "by_user": 0, "requests_without_list": 0}
        assert notes_of(f"my-{rule}") == notes_of(rule) | own


def test_the_training_file_is_the_rows_before_the_test_window(shop):
    assert "HOLDS THE ANSWERS" in klmopd("requests shop.yaml --to split --quiet").err

    def rows(frame):
        return sorted(frame[["user", "item", "time", "event"]].itertuples(index=False))

    log = LOG.assign(time=pd.to_datetime(LOG["time"], unit="s", utc=True))
    train, histories = (pd.read_parquet(f"split/{n}.parquet") for n in ("train", "histories"))
    assert rows(train) == rows(log[LOG["time"] < CUT])
    assert train["weight_revenue"].sum() == LOG.query("time < @CUT and event == 'buy'").price.sum()
    assert rows(histories) == rows(log[log["user"].isin(TESTED["user"])])
    asked, tested = requests(), log[LOG["time"] >= CUT]
    assert list(asked.columns) == ["request", "user", "time"]
    assert {*zip(asked.user, asked.time, strict=True)} == {
        *zip(tested.user, tested.time, strict=True)
    }
    assert not Path("results").exists()


def test_requests_replaces_no_file_and_adds_none_to_the_log(shop):
    Path("split").mkdir()
    Path("split/histories.parquet").write_text("mine")
    assert "left as it is" in klmopd("requests shop.yaml --to split", code=2).err
    assert contents("split") == {"histories.parquet": b"mine"}
    assert "is a file" in klmopd("requests shop.yaml --to events.csv", code=2).err
    for path in (".", "'*'"):
        command = f"requests shop.yaml --to . --set data.path={path}"
        assert "part of the log" in klmopd(command, code=2).err


def test_the_worked_example_runs_as_written(trained):
    page = (Path(__file__).parents[2] / "docs/own-model.md").read_text()
    script, commands = re.findall(r"```\w+\n(.*?)```", page, re.S)[:2]
    for line in commands.splitlines():
        if line.startswith("python"):
            exec(script, {})
        else:
            outcome = klmopd(line.removeprefix("klmopd "))
            assert "look ahead" not in outcome.err
    assert {"next-item", "kl-mopd"} <= set(outcome.rows["arm"])
    assert max(row["value"] for row in figures_of("next-item")) > 0


def test_lists_scored_before_any_training_stand_under_every_later_seed(shop):
    first = score(same_list(requests()[["request"]]), "--name live").rows
    assert set(first["seed"]) == {0}
    assert set(klmopd("report").rows["arm"]) == {"live"}
    assert "live" in set(klmopd("train shop.yaml --seed 3").rows["arm"])
    klmopd("clean --all")
    klmopd("train shop.yaml --seed 5")
    assert {row["seed"] for row in figures_of("live")} == {3, 5}
    assert figures_of("live") == figures_of("popular")


def test_a_list_for_each_user_answers_all_their_requests(trained):
    score(same_list(pd.DataFrame({"user": [*LOG["user"].unique(), "nobody"]})))
    assert figures_of("lists") == figures_of("popular")
    assert notes_of("lists")["by_user"] == 1


def answers(asked, log=LOG):
    tested = log.assign(time=pd.to_datetime(log["time"], unit="s", utc=True))
    lists = asked.astype({"time": tested["time"].dtype}).merge(tested, on=["user", "time"])
    return lists.assign(rank=lists.groupby("request").cumcount() + 1)


def test_a_request_without_a_list_is_a_miss_and_is_counted(shop):
    asked = requests()
    lists = answers(asked).query("request < 10")
    outcome = score(lists)
    assert f"{len(asked) - 10} of the {len(asked)} requests have no list" in outcome.err
    assert notes_of("lists")["requests_without_list"] == len(asked) - 10
    recall = outcome.rows.set_index(FIGURE)["value"]["click", "recall", 5]
    views = (lists["event"] == "view").sum() / (TESTED["event"] == "view").sum()
    assert recall == pytest.approx(views)


def test_lists_that_hold_their_answers_are_warned_of(shop):
    write_shop(rows=(log := shop_rows(visits=6, users=80)))
    assert "they hold 100% of the targets that were new" in score(answers(requests(), log)).err


def test_a_hit_on_an_item_that_did_not_exist_yet_is_warned_of(shop):
    user, end = LOG["user"].iloc[-1], LOG["time"].max()
    late = [(user, "fresh", end + second, "view", 1) for second in (1, 2)]
    write_shop(rows=pd.concat([LOG, pd.DataFrame(late, columns=LOG.columns)]))
    own = requests().query("user == @user")
    assert "look ahead" not in score(same_list(own[["request"]][-1:], ["fresh"])).err
    assert "1 hits are on items that did not" in score(same_list(own[["request"]], ["fresh"])).err
    assert "2 hits are on items that did not" in score(same_list(own[["user"]][:1], ["fresh"])).err


def test_an_unknown_item_and_a_skipped_rank_keep_their_slots(shop):
    lists = answers(requests())[["request", "rank", "item"]]
    skipping = score(lists.assign(rank=lists["rank"] + 3))
    assert "skip a rank" in skipping.err
    fillers = same_list(lists[["request"]].drop_duplicates(), ["x", "y", "z"])
    filled = score(pd.concat([fillers, lists.assign(rank=lists["rank"] + 3)]))
    assert "such as 'x'" in filled.err
    for outcome in (skipping, filled):
        recall = outcome.rows.set_index(FIGURE)["value"]
        assert (recall["joint", "recall", 3], recall["joint", "recall", 5]) == (0, 1)


def test_scoring_again_replaces_the_rows_and_says_what_they_were(shop):
    asked = requests()
    score(answers(asked))
    assert "replace" not in score(answers(asked)).err
    again = score(same_list(asked[["request"]]))
    assert "joint Recall@5 was 1.000000" in again.err
    assert table("results/shop/metrics.csv").equals(again.rows)


WAYS = {
    "lists.parquet": lambda lists, path: lists.to_parquet(path),
    "lists.xlsx": lambda lists, path: lists.to_excel(path),
    "lists.jsonl": lambda lists, path: lists.to_json(path, orient="records", lines=True),
    "lists.csv.gz": lambda lists, path: lists[::-1].assign(score=0.5).to_csv(path),
    "lists.from-0.tsv": lambda lists, path: lists.assign(rank=lists["rank"] - 1.0).to_csv(
        path, sep="\t", index=False
    ),
    "lists.windows.csv": lambda lists, path: (
        lists.astype({"rank": float})
        .rename(columns=str.title)
        .to_csv(path, sep=";", decimal=",", encoding="utf-16", lineterminator="\r\n", index=False)
    ),
}


@pytest.mark.parametrize("path", WAYS)
def test_the_way_that_lists_were_saved_does_not_matter(trained, path):
    WAYS[path](same_list(requests()[["request"]]), path)
    klmopd(f"score shop.yaml {path}")
    assert figures_of("lists") == figures_of("popular")


GOOD = "request,rank,item\n0,1,i1\n"
BAD_INPUT = [
    ("", "", "has no list for any request"),
    ("request,rank,item\n", "", "has no list for any request"),
    ("user,rank,item\nnobody,1,i1\n", "", "has no list for a scored user"),
    ("user,rank,item\nu1,1,i1\n,2,i2\n", "", "row 3: the user is missing"),
    ("0,1,i1\n0,2,i2\n", "", "lists need a header"),
    ("request,score,item\n0,1,i1\n", "", "has no column 'rank'"),
    (GOOD + "9999,1,i1\n", "", "row 3: there is no request '9999'"),
    (GOOD + ",2,i2\n", "", "row 3: an empty cell in column 'request'"),
    (GOOD + "0,0.93,i2\n", "", "row 3: '0.93' in column 'rank'"),
    (GOOD + "0,-1,i2\n", "", "row 3: '-1' in column 'rank'"),
    (GOOD + "0,1,i2\n", "", "request 0 has two items at rank 1"),
    ("request,user,rank,item\n0,u9,1,i1\n", "", "'u9' is not the user of that request"),
    (GOOD, "--model results/shop", "either a file of lists or --model"),
    *((GOOD, f"--name {name}", "uses the name") for name in ("Popular", "mopd", "teacher-x")),
    *((GOOD, f"--name '{name}'", "cannot name a system") for name in ("../x", "=1", "a.py:f", "")),
]


@pytest.mark.parametrize(("text", "options", "message"), BAD_INPUT)
def test_bad_lists_are_refused_and_touch_no_result(trained, text, options, message):
    before = contents("results/shop")
    Path("lists.csv").write_text(text)
    assert message in klmopd(f"score shop.yaml lists.csv {options}", code=2).err
    assert contents("results/shop") == before


@pytest.mark.parametrize("exclude_seen", ["false", "true"])
def test_an_export_scores_as_its_arm_does(trained, exclude_seen):
    klmopd("train shop.yaml --export shipped")
    options = f"--set name=other --set evaluation.exclude_seen={exclude_seen}"
    klmopd(f"train shop.yaml {options}")
    klmopd(f"score shop.yaml --model shipped {options}")
    assert figures_of("shipped", experiment="other") == figures_of("kl-mopd", experiment="other")


def test_an_export_with_another_catalogue_is_scored_by_its_items_ids(shop):
    klmopd("train shop.yaml --set data.min_item_count=16 --export small")
    outcome = klmopd("score shop.yaml --model small")
    assert "new to the model" in outcome.err
    own = figures_of("kl-mopd", experiment="shop+data.min_item_count=16")
    assert list(outcome.rows["value"]) == [row["value"] for row in own]


def test_a_model_that_was_trained_on_the_scored_window_is_refused(trained):
    klmopd("train shop.yaml --final --export final")
    assert "trained on the test window" in klmopd("score shop.yaml --model final", code=2).err
    command = "score shop.yaml --model results/shop --set evaluation.window=validation"
    assert "trained on the validation window" in klmopd(command, code=2).err
