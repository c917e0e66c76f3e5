"""`teachers.model`, through the commands."""

import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from klmopd_cli import load_model
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.costs import cost_table
from klmopd_cli.report.reading.paths import read_experiment
from klmopd_cli.spec.loading import load_spec, validate_spec
from klmopd_cli.spec.sizing import Sizes, joint_sft_budget, resolve, teachers_side, with_defaults_of
from tests.cli.driving import SPEC, klmopd, stored, table, write_shop

KEYS = yaml.safe_load(SPEC)
PLAIN = KEYS["model"] | {"copy_history": False, "suggestions": None}
STRONG = KEYS["teachers"] | {"model": {"copy_history": True, "suggestions": 4}}
SIZES = Sizes(5000, 100_000, 100_000, 50_000, (50_000, 50_000))


@pytest.fixture(scope="module")
def taught_once(tmp_path_factory):
    folder = write_shop(tmp_path_factory.mktemp("taught"), model=PLAIN, teachers=STRONG)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        klmopd("train shop.yaml --export model")
    return folder


@pytest.fixture
def taught(taught_once, tmp_path, monkeypatch):
    shutil.copytree(taught_once, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def resolved(*overrides):
    return resolve(load_spec(None, overrides), SIZES)


def test_the_teachers_are_those_of_a_spec_with_their_model(taught, trained_once):
    def scores(folder):
        rows = table(Path(folder, "results/shop/metrics.csv"))
        return rows[rows["arm"].str.startswith("teacher-")]["value"].tolist()

    assert scores(".") == scores(trained_once) != []
    ours, theirs = (
        load_model(Path(folder, "results/shop"), arm="teacher-click")
        for folder in (".", trained_once)
    )
    ours.export(Path("teacher"))
    found = load_model("teacher").recommend("events.csv")
    pd.testing.assert_frame_equal(found, theirs.recommend("events.csv"))


def test_the_students_export_has_no_pointer_and_no_co_visits(taught):
    model = load_model("model")
    assert not any("pointer" in name for name in model.arrays)
    assert not model.arrays["statistics.affinity"].any()
    assert len(model.recommend("events.csv", k=2)) == 2 * 40


def test_the_teachers_pretraining_is_planned_and_charged_to_those_who_need_it(taught):
    facts = klmopd("check shop.yaml").facts
    assert facts["passes: pretrain-teachers"] == facts["passes: pretrain"]
    assert int(facts["arms.joint-sft.steps"]) == math.ceil((3 * 24 + 2 * 2 * 16 + 2 * 12) / 12)

    experiment = read_experiment(Path("results/shop"))
    timings = experiment.frames["timings"]
    rows = table("results/shop/timings.csv").groupby("stage")["requests"].sum()
    assert rows["pretrain-teachers"] == 3 * 24
    seconds = {"pretrain": 5, "pretrain-teachers": 700, "teacher": 10}
    timings["seconds"] = [seconds.get(stage, 0) for stage in timings["stage"]]
    costs = cost_table(View(experiment))
    totals = {row[0]: float(row[costs.header.index("total")]) for row in costs.groups[0]}
    assert totals["kl-mopd"] == 5 + 700 + 2 * 10
    assert (totals["teacher-click"], totals["joint-sft"]) == (700 + 10, 5)


def test_the_student_is_refreshed_and_a_teacher_is_not(taught):
    klmopd("train shop.yaml --final --from model --export newer")
    assert not load_model("newer").arrays["statistics.affinity"].any()
    load_model("results/shop", arm="teacher-click").export("teacher")
    refused = klmopd("train shop.yaml --final --from teacher --export other", code=2)
    assert "a teacher cannot be refreshed" in refused.err


def test_the_stored_spec_is_the_same_experiment(taught):
    before = stored()
    klmopd("train results/shop/spec.yaml")
    assert stored() == before and [path.name for path in Path("results").glob("shop*")] == ["shop"]


def test_weight_average_is_refused_alone_and_skipped_among_others(taught):
    refused = klmopd("train shop.yaml --arm weight-average", code=2)
    assert "averages the teachers' weights" in refused.err
    done = klmopd("ablate shop.yaml --arm weight-average --arm kl-mopd")
    assert "weight-average is skipped" in done.err and "weight-average" not in {*done.rows["arm"]}


def test_a_front_reuses_the_teachers_and_meets_the_main_model(taught):
    def shared():
        return {name for name in stored() if name.startswith(("pretrain", "teacher"))}

    before = shared()
    rows = klmopd("ablate shop.yaml --arm kl-mopd --front").rows
    front = table("results/shop/front.csv").query("share == 0.5 and arm == 'kl-mopd'")
    assert shared() == before and len(before) == 2 + 2
    assert front["value"].tolist() == rows.query("arm == 'kl-mopd'")["value"].tolist()


def test_tune_searches_the_teachers_model_and_keeps_the_rest_of_it(shop):
    ranges = {"teachers.model.width": {"times": [1.5, 2]}}
    write_shop(model=PLAIN, teachers=STRONG, tuning={"ranges": ranges})
    tuned = yaml.safe_load(klmopd("tune shop.yaml --trials 2 --arm mopd").out)
    first, second = table("results/shop+tuning/trials.csv")["teachers.model.width"][:2]
    assert float(first) == 8 and 12 <= float(second) <= 16
    assert tuned["teachers"]["model"].items() >= STRONG["model"].items()
    assert tuned["model"]["width"] == 8


def test_keys_that_are_not_given_come_from_model_and_rates_follow_each_width():
    spec = resolved("model.max_history=9", "model.copy_history=false", "teachers.model.width=256")
    own = spec.teachers.model
    assert (own.max_history, own.copy_history, own.head_size) == (9, False, 256 / 4)
    assert (spec.pretrain.learning_rate, spec.model.width) == (0.006, 64)
    assert teachers_side(spec).pretrain.learning_rate == 0.006 / 4
    assert spec.teachers.learning_rate == 0.002 / 4
    assert joint_sft_budget(spec, SIZES.objective_rows).learning_rate == 0.002


@pytest.mark.parametrize("change", ["copy_history=false", "backbone=tiger", "max_history=3"])
def test_resolving_again_changes_nothing(change):
    given = load_spec(None, ["model.suggestions=7", f"teachers.model.{change}"])
    spec = resolve(given, SIZES)
    assert spec.teachers.model not in (None, spec.model)
    assert resolve(validate_spec(spec.model_dump(), "a stored spec"), SIZES) == spec
    assert resolve(with_defaults_of(given, spec), SIZES).model_dump() == spec.model_dump()


def test_teachers_with_the_students_own_model_start_from_the_student():
    assert resolved("teachers.model.copy_history=true").teachers == resolved().teachers


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"teachers": {"model": {"widht": 9}}}, "teachers.model.widht: unknown key"),
        ({"teachers": {"model": "tiger"}}, "teachers.model: should be a section"),
        ({"model": PLAIN, "teachers": {"model": {"max_copies": 9}}}, "teachers.model.max_copies"),
        ({"objectives": {"next": {}}, "teachers": STRONG}, "one objective needs no teachers"),
    ],
)
def test_a_bad_key_is_refused_by_name(shop, sections, message):
    write_shop(**sections)
    assert message in klmopd("check shop.yaml", code=2).err
