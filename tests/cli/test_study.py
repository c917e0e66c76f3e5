import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.driving import (
    REFERENCE_SYSTEMS,
    SPEC,
    contents,
    klmopd,
    shop_rows,
    stored,
    table,
    write_shop,
)

HEADERS = {
    "metrics": "experiment,seed,arm,objective,metric,k,value,window,fingerprint",
    "calibration": "experiment,seed,teacher,position,discrepancy,weight,prefixes",
    "timings": "experiment,seed,stage,arm,seconds,requests",
    "curves": "experiment,seed,stage,arm,step,quantity,value",
}
MAIN = {"kl-mopd", "mopd", "forward-kl", "dynamic-weights", "pre-averaged"}
FURTHER = {
    "constant-weights",
    "weight-average",
    "posterior-mixture",
    "smopd-style",
    "trust-mopd-style",
}


@pytest.mark.parametrize("name", HEADERS)
def test_each_result_file_has_its_columns(trained, name):
    assert Path(f"results/shop/{name}.csv").read_text().startswith(HEADERS[name] + "\n")


def test_timings_count_the_requests_that_the_spec_asks_for(trained):
    rows = table("results/shop/timings.csv").groupby("stage")["requests"].max()
    facts = klmopd("check shop.yaml").facts
    assert rows.pop("read") == int(facts["rows kept"])
    assert rows.pop("evaluate") == rows.pop("baseline") >= int(facts["requests"])
    # The most under `distill` is `joint-sft`'s: the rows of two teachers and an arm, in 8 steps.
    trained_on = {"tokenize": 3 * 32, "pretrain": 3 * 24, "teacher": 2 * 16, "distill": 8 * 12}
    assert dict(rows) == trained_on | {"calibrate": 32}


def test_calibrate_prints_weights_in_proportion_to_the_discrepancies(trained):
    outcome = klmopd("calibrate shop.yaml")
    assert outcome.out == Path("results/shop/calibration.csv").read_text()
    rows = outcome.rows
    assert sorted(set(rows["position"])) == [1, 2]
    total = rows.groupby("position")["discrepancy"].transform("sum")
    assert list(rows["weight"]) == pytest.approx(list(rows["discrepancy"] / total))


def test_the_calibration_view_draws_each_split_to_scale(trained):
    weight = klmopd("calibrate shop.yaml").rows.query("teacher == 'click'")["weight"]
    view = klmopd("calibrate shop.yaml --format table").out
    bars = re.findall(r"(█*)(░*)  █ click +[\d.]+ +\S+ ± \S+", view)
    assert [(len(a), len(a + b)) for a, b in bars] == [(round(24 * w), 24) for w in weight]


def test_ablate_after_calibrate_repeats_nothing_and_again_does_nothing(shop):
    first = klmopd("calibrate shop.yaml")
    assert "codes used by position" in first.err
    assert len(first.err.splitlines()) == 4  # with the warning of too few purchases
    calibrated = stored()
    rows = klmopd("ablate shop.yaml").rows
    assert set(rows["arm"]) == MAIN | REFERENCE_SYSTEMS
    new = {name.rpartition("-")[0] for name, _ in stored().items() - calibrated.items()}
    assert new == {"distill", "evaluate", "final-kl", "baseline"}
    before = stored(), contents("results/shop")
    assert klmopd("ablate shop.yaml").rows.equals(rows)
    assert (stored(), contents("results/shop")) == before


def test_only_the_asked_seeds_and_arms_are_printed_and_all_are_kept(trained):
    outcome = klmopd("train shop.yaml --arm forward-kl --seed 4")
    assert set(outcome.rows["seed"]) == {4}
    assert set(outcome.rows["arm"]) == {"forward-kl"} | REFERENCE_SYSTEMS
    assert "1 seed" in " ".join(outcome.err.split())
    assert not re.search(r"^mopd ", outcome.err, re.MULTILINE)
    kept = table("results/shop/metrics.csv").query("arm not in @REFERENCE_SYSTEMS")
    pairs = {*zip(kept["seed"], kept["arm"], strict=True)}
    assert pairs == {(0, "kl-mopd"), (0, "mopd"), (4, "forward-kl")}


def test_the_specs_seed_count_is_the_default_and_changes_no_result(trained):
    write_shop(seeds=2)
    assert set(klmopd("calibrate shop.yaml").rows["seed"]) == {0, 1}
    assert set(klmopd("calibrate shop.yaml --seeds 1").rows["seed"]) == {0}
    assert sorted(path.name for path in Path("results").iterdir()) == [".store", "shop"]


def test_json_holds_the_same_rows_as_csv_and_quiet_leaves_only_warnings(trained):
    outcome = klmopd("train shop.yaml --format json --quiet")
    assert json.loads(outcome.out) == klmopd("train shop.yaml").rows.to_dict("records")
    (warning,) = outcome.err.splitlines()
    assert warning.startswith("objectives.revenue rests on")


def test_a_table_on_stdout_is_the_summary(trained):
    out = klmopd("train shop.yaml --arm mopd --arm kl-mopd --format table").out
    assert "Calibrated or equal weights?" in out
    assert "events.csv, test window" in out


def test_joined_output_reports_as_the_folder_does(trained):
    joined = klmopd("train shop.yaml").out + klmopd("train shop.yaml --arm mopd").out
    assert klmopd("report -", joined).out == klmopd("report").out


def test_a_spec_on_standard_input_gives_the_same_figures(trained):
    piped, named = klmopd("train -", SPEC).rows, klmopd("train shop.yaml").rows
    assert set(piped.pop("experiment")) == {"stdin"}
    assert piped.equals(named.drop(columns="experiment"))


def test_a_log_on_standard_input_gives_the_same_figures(trained):
    piped = klmopd("train shop.yaml --set data.path=-", Path("events.csv").read_text())
    assert list(piped.rows["value"]) == list(klmopd("train shop.yaml").rows["value"])


def test_without_a_spec_the_data_is_labelled_as_simulated(shop):
    small = ["data.simulate.users=60", "data.simulate.items=30", "model.width=8", "name=small"]
    small += [f"{stage}.steps=2" for stage in ("tokenizer", "pretrain", "teachers")]
    small += ["calibration.requests=32"]
    view = klmopd("calibrate --format table --set " + " --set ".join(small)).out
    assert "simulated" in view


def test_all_arms_run_on_three_objectives_and_joint_follows_their_importance(shop):
    importance = {"view": 1, "cart": 2, "buy": 5}
    write_shop(objectives={e: {"events": [e], "importance": i} for e, i in importance.items()})
    rows = klmopd("ablate shop.yaml --all").rows
    assert set(rows["arm"]) >= MAIN | FURTHER | {f"teacher-{event}" for event in importance}
    wide = rows.query("metric != 'recall_new'").pivot_table(
        "value", ["arm", "metric", "k"], "objective"
    )
    joint = (wide["view"] + 2 * wide["cart"] + 5 * wide["buy"]) / 8
    assert list(wide["joint"]) == pytest.approx(list(joint))


def test_inits_spec_passes_check_and_trains(shop):
    Path("own.yaml").write_text(klmopd("init events.csv").out)
    facts = klmopd("check own.yaml").facts
    assert int(facts["rows kept"]) == len(pd.read_csv("events.csv"))
    assert not Path("results").exists()
    small = " --set ".join(f"{stage}.steps=2" for stage in ("tokenizer", "pretrain", "teachers"))
    rows = klmopd(f"calibrate own.yaml --set calibration.requests=32 --set {small}").rows
    assert rows["position"].max() == int(facts["tokenizer.levels"])


BAD_INPUT = {
    "train absent.yaml": "cannot read the spec absent.yaml",
    "train shop.yaml --set name=shop --set data.path=absent.csv": "no file at",
    "train shop.yaml --set name=shop --set data.columns.item=sku": "sku",
    "train shop.yaml --set name=shop --set distil.steps=3": "the nearest is distill",
    "train shop.yaml --set name=shop --set evaluation.cutoffs=[9]": "above the beam",
    "train shop.yaml --set name=shop --set tokenizer.codebook_size=2": "make only 4 IDs",
    "train shop.yaml --set name=shop --set evaluation.max_requests=1": "raise evaluation.max_",
    "train shop.yaml --set name=shop --set arms.mopd.gamma=2": "would have no effect",
    "train shop.yaml --set name=../x": "cannot name an experiment",
    "train shop.yaml --set 'name=[bold]x'": "name",
    "train shop.yaml --set name==1+1": "cannot name an experiment",
    "train shop.yaml --arm kl-mpod": "Did you mean kl-mopd?",
    "train shop.yaml --arm popular": "give --baseline popular",
    "train shop.yaml --arm initial": "reference system",
    "ablate shop.yaml --baseline populer": "Did you mean popular?",
    "train shop.yaml --final --baseline all": "scores nothing",
    "train shop.yaml --set name=shop --set evaluation.exclude_seen=maybe": "auto, true or false",
    "train shop.yaml --set name=shop --set arms.joint-sft.gamma=2": "would have no effect",
    "train shop.yaml --arm absent.py:loss": "there is no file",
    "train shop.yaml --device cuda:99": "needs CUDA GPU 99",
    "train shop.yaml --device tpu": "is not one of",
    "train shop.yaml --seeds 2 --seed 1": "not both",
    "train shop.yaml --seeds 0": "--seeds",
    "train shop.yaml --seeds 2 --export model": "writes one model",
    "train shop.yaml --export events.csv": "would overwrite",
    "train shop.yaml --out events.csv": "cannot write in events.csv",
    "train shop.yaml --format xml": "--format",
    "ablate events.csv": "is not a spec",
    "check shop.yaml --set objectives.click.events=veiw": "view",
    "init absent.csv": "no file at",
    "recommend shop.yaml --arm kl-mpod": "Did you mean kl-mopd?",
    "recommend shop.yaml --arm popular": "no model to serve",
    "recommend shop.yaml --histories absent.csv": "no file at",
    "recommend --model results/shop": "needs --histories",
    "recommend --model . --histories events.csv": "holds no model",
    "clean absent": "has no experiment 'absent'; it has shop",
    "clean": "Name the experiments to clean, or give --all",
    "clean shop --all": "not both",
    "clean elsewhere/shop": "add --out elsewhere",
    "train shop.yaml --force": "goes with --export",
    "storage --out absent": "there is no folder",
}


@pytest.mark.parametrize("command", BAD_INPUT)
def test_bad_input_is_exit_2_before_any_training_and_touches_no_result(trained, command):
    before = contents("results/shop"), stored()
    outcome = klmopd(command, code=2)
    assert BAD_INPUT[command] in outcome.err
    assert outcome.out == ""
    assert (contents("results/shop"), stored()) == before
    assert sorted(path.name for path in Path("results").iterdir()) == [".store", "shop"]


def test_a_reader_that_has_left_ends_the_command_quietly(trained):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "klmopd_cli", "check", "shop.yaml"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_names_of_files_and_folders_stay_text_in_a_spreadsheet(trained):
    Path("events.csv").rename("=1+1.csv")
    Path("results/shop").rename("results/@shop")
    check = "check shop.yaml --set data.path==1+1.csv"
    assert klmopd(check).facts["data"] == "'=1+1.csv"
    assert '{"fact": "data", "value": "=1+1.csv"}' in klmopd(f"{check} --format json").out
    assert "'@shop" in set(klmopd("storage").rows["experiment"])


def test_train_gives_the_warnings_that_check_gives(shop):
    rows = shop_rows()
    write_shop(rows=pd.concat([rows, *[rows.assign(user="")] * 2]))
    warnings = klmopd("check shop.yaml --quiet").err
    assert "left out" in warnings
    assert klmopd("train shop.yaml --quiet").err == warnings


def test_example_lists_name_users_only_when_they_are_asked_for(trained):
    plain, asked = (klmopd(f"report --format markdown {more}").out for more in ("", "--examples 2"))
    assert not re.search(r"\bu\d+\b", plain)
    assert len(re.findall(r"^\| *targets ", asked, re.M)) == 2 and re.search(r"\bu\d+\b", asked)
    rows = Path("results/shop/metrics.csv").read_text()
    assert "needs the experiment's folder" in klmopd("report - --examples 2", rows, code=2).err
