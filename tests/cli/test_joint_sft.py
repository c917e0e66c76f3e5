"""`joint-sft` as the arm: by default with one objective, and on request with more."""

import json
from pathlib import Path

import pytest

from klmopd_cli import load_model, run_experiment
from tests.cli.driving import DEFAULT_BASELINES, figures, klmopd, stored, table, write_shop

WITHOUT_TEACHERS = {"joint-sft", "initial", *DEFAULT_BASELINES}


@pytest.fixture
def single(shop):
    return write_shop(objectives={"next": {}})


def kinds_stored():
    return {name.rpartition("-")[0] for name in stored()}


def test_one_objective_trains_joint_sft_beside_the_baselines_and_is_the_joint_score(single):
    rows = run_experiment("shop.yaml", seeds=2)
    assert set(rows["arm"]) == WITHOUT_TEACHERS
    assert not kinds_stored() & {"teacher", "calibrate", "final-kl"}
    by_objective = rows.pivot(index=["seed", "arm", "metric", "k"], columns="objective")["value"]
    assert by_objective["joint"].equals(by_objective["next"])
    assert load_model("results/shop").facts["arm"] == "joint-sft"

    report = klmopd("report --format markdown --html page.html").out
    assert "joint-sft is" in report and "joint NDCG@3" in report
    for text in (report, Path("page.html").read_text().partition("Data and settings")[0]):
        assert not any(word in text for word in ("istillation", "teacher", "†", "next Recall@5 by"))


def test_one_objective_is_exported_and_served_without_naming_the_arm(single):
    assert "joint-sft of seed 0 is exported" in klmopd("train shop.yaml --final --export model").err
    exported = klmopd("recommend --model model --histories events.csv")
    assert klmopd("recommend shop.yaml").out == exported.out != ""


@pytest.mark.parametrize(
    "command", ["calibrate", "ablate", "ablate --front --arm joint-sft", "train --arm mopd"]
)
def test_what_needs_teachers_refuses_one_objective(single, command):
    assert "needs two or more objectives" in klmopd(f"{command} shop.yaml", code=2).err
    assert not Path("results").exists()


def test_the_plan_for_one_objective_has_only_the_stages_that_run(single):
    facts = klmopd("check shop.yaml").facts
    stages = {key.removeprefix("passes: ") for key in facts if key.startswith("passes: ")}
    assert stages == {"tokenizer", "pretrain", "joint-sft"}


def test_joint_sft_alone_trains_no_teacher_and_the_arms_can_follow(shop, trained_once):
    rows = klmopd("train shop.yaml --arm joint-sft --export model").rows
    assert set(rows["arm"]) == WITHOUT_TEACHERS
    assert "teacher" not in kinds_stored()
    assert load_model("model").facts["arm"] == "joint-sft"

    klmopd("train shop.yaml --arm kl-mopd --arm mopd")
    assert figures("results/shop") == figures(trained_once / "results/shop")
    assert not table("results/shop/timings.csv").duplicated(["stage", "arm"]).any()


def test_joint_sft_after_the_arms_changes_nothing(trained):
    before, record = stored(), Path("results/shop/records/seed-0/calibration.json")
    assert set(klmopd("train shop.yaml --arm joint-sft").rows["arm"]) == WITHOUT_TEACHERS
    assert stored() == before
    assert "calibration" in json.loads(record.read_text())["tables"]
