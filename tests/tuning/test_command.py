"""`klmopd tune` on the tiny shop."""

import json
import shutil
from itertools import count
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import yaml

from klmopd_cli.pipeline.stages import Stages
from tests.cli.driving import klmopd, shop_rows, stored, write_shop
from tests.tiny import Stop

TUNE = "tune shop.yaml --trials 3 --arm mopd"
TRIALS = Path("results/shop+tuning/trials.csv")


@pytest.fixture(scope="module")
def tuned_once(tmp_path_factory):
    folder = write_shop(tmp_path_factory.mktemp("tuned"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, klmopd(TUNE).out


@pytest.fixture
def tuned(tuned_once, tmp_path, monkeypatch):
    """The spec that `TUNE` prints here. The current folder is as that command left it."""
    folder, text = tuned_once
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return text.replace(str(folder.resolve()), str(tmp_path.resolve()))


def trials():
    return pd.read_csv(TRIALS)


def recalls(outcome):
    rows = outcome.rows.query("metric == 'recall' and k == 5")
    return rows.set_index(["arm", "objective"])["value"]


def kinds(out="results"):
    return sorted(name.rpartition("-")[0] for name in stored(out))


def test_the_printed_spec_has_the_best_trials_and_scores_the_test_window_from_anywhere(tuned):
    spec, table = yaml.safe_load(tuned), trials()
    assert list(table.columns[:4]) == ["experiment", "arm", "trial", "value"]
    assert spec["tuning"]["trials"] == {"shared": 3, "mopd": 3, "joint-sft": 3}
    assert table.groupby("arm").size().to_dict() == spec["tuning"]["trials"]
    best = table.loc[table.groupby("arm")["value"].idxmax()].set_index("arm")
    for key in ("steps", "learning_rate"):
        for stage in ("pretrain", "teachers"):
            assert spec[stage][key] == best.loc["shared", f"{stage}.{key}"]
        for arm in ("mopd", "joint-sft"):
            assert spec["arms"][arm][key] == best.loc[arm, f"arms.{key}"]

    Path("elsewhere").mkdir()
    Path("elsewhere/tuned.yaml").write_text(tuned)
    assert set(klmopd("ablate elsewhere/tuned.yaml --arm mopd").rows["window"]) == {"test"}
    manifest = json.loads(Path("results/shop-tuned/experiment.json").read_text())
    assert manifest["settings"]["tuning"]["trials"] == spec["tuning"]["trials"]
    assert set(klmopd("report --format csv").rows["experiment"]) == {"shop-tuned"}

    before = stored()
    del spec["tuning"]
    Path("bare.yaml").write_text(yaml.safe_dump(spec))
    assert set(klmopd("ablate bare.yaml --arm mopd").rows["fingerprint"]) == {
        manifest["fingerprint"]
    }
    assert stored() == before


def test_values_are_those_that_train_gives_on_the_validation_window(tuned):
    table, validation = trials(), "--arm mopd --set evaluation.window=validation"
    own = recalls(klmopd(f"train shop.yaml {validation}"))
    teachers = (own["teacher-click", "click"] + own["teacher-revenue", "revenue"]) / 2
    assert table["value"][0] == pytest.approx(teachers)
    Path("tuned.yaml").write_text(tuned)
    best = recalls(klmopd(f"train tuned.yaml {validation}"))
    for arm in ("mopd", "joint-sft"):
        assert table["value"][table["arm"] == arm].max() == pytest.approx(best[arm, "joint"])

    # Trials that lose take nothing with them that an experiment uses.
    used = set(stored())
    klmopd("tune shop.yaml --trials 2 --arm mopd --set name=other")
    assert used <= set(stored())


def test_the_test_windows_rows_change_nothing(tuned):
    log = shop_rows()
    late = log["time"] >= log["time"][len(log) * 90 // 100]
    log.loc[late, "item"] = [f"a{number % 5}" for number in range(late.sum())]
    log.loc[late, "price"] *= 100
    log.loc[late & (log["event"] == "cart"), "event"] = "buy"
    log.loc[late & (log["user"] == "u1"), "user"] = "a-new-user"
    write_shop(rows=log)
    assert klmopd(f"{TUNE} --out other").out == tuned
    assert Path("other/shop+tuning/trials.csv").read_bytes() == TRIALS.read_bytes()


def test_killed_and_restarted_it_gives_the_same_winners(tuned):
    command, evaluate, calls = f"{TUNE} --out killed", Stages.evaluate, count(1)

    def evaluate_or_die(*arguments):
        if next(calls) == 5:  # the arms' trial 1 is trained, but not on record
            raise Stop
        return evaluate(*arguments)

    with mock.patch.object(Stages, "evaluate", evaluate_or_die), pytest.raises(Stop):
        klmopd(command)
    again = klmopd(command)
    assert again.out == tuned
    assert "mopd, trial 1" in again.err and "shared, trial" not in again.err
    assert Path("killed/shop+tuning/trials.csv").read_bytes() == TRIALS.read_bytes()
    assert set(stored("killed")) == set(stored())


def test_only_the_best_trials_keep_their_stages_and_clean_frees_those(tuned, monkeypatch):
    shared = ["read", "statistics", "tokenize", "pretrain", "teacher", "teacher", "calibrate"]
    assert kinds() == sorted([*shared, *["distill"] * 2, *["evaluate"] * 4])
    assert set(klmopd("storage").rows["experiment"]) == {"shop+tuning"}
    klmopd("clean shop+tuning")
    assert kinds() == []
    monkeypatch.setattr(Stages, "pretrain", None)  # the values are still on record
    assert klmopd(TUNE).out == tuned


def test_an_own_arm_is_tuned_and_a_diverging_trial_costs_no_other(tuned):
    loss = "def loss(rollouts):\n    return rollouts.student.exp().square().sum((1, 2))\n"
    Path("own").mkdir()
    Path("own/mine.py").write_text(loss)
    ranges = {"arms.learning_rate": {"among": [0.01]}, "arms.steps": None}
    wild = {"mopd": {"learning_rate": 1e30, "steps": 3}}
    write_shop(tuning={"ranges": ranges, "trials": {"mopd": 5}}, arms=wild)
    done = klmopd(f"{TUNE} --arm own/mine.py:loss")
    spec, table = yaml.safe_load(done.out), trials()
    assert table[table["value"].isna()][["arm", "trial"]].values.tolist() == [["mopd", 0]]
    assert spec["arms"]["mopd"]["learning_rate"] == 0.01 and "mine.py:loss" in spec["arms"]
    counts = {"mopd": 5 + 3, "shared": 3, "mine.py:loss": 3, "joint-sft": 3}
    assert spec["tuning"]["trials"] == counts and "shared, trial" not in done.err


def test_with_one_objective_no_teacher_is_trained(shop):
    write_shop(objectives={"click": {"events": ["view"]}})
    assert "two or more" in klmopd(TUNE, code=2).err
    spec, table = yaml.safe_load(klmopd("tune shop.yaml --trials 2").out), trials()
    assert spec["tuning"]["trials"] == {"shared": 2, "joint-sft": 2}
    assert table["value"][2] == table["value"][:2].max()  # `joint-sft` judged the shared stages
    assert not {"teacher", "calibrate"} & set(kinds()) and "teachers.steps" not in table


def test_a_folder_of_the_users_is_left_alone(shop):
    TRIALS.parent.mkdir(parents=True)
    TRIALS.write_text("mine")
    assert "left as it is" in klmopd(TUNE, code=2).err
    assert TRIALS.read_text() == "mine"


@pytest.mark.parametrize("arm", ["weight-average", "popular", "initial"])
def test_a_system_without_settings_is_refused(shop, arm):
    assert "no settings to tune" in klmopd(f"tune shop.yaml --arm {arm}", code=2).err


def test_a_sibling_on_the_test_window_is_pointed_to_tune_before_its_log_is_read(shop):
    command = "train shop.yaml --set data.path=absent.csv"
    assert "klmopd tune" not in klmopd(command, code=2).err
    command += " --set distill.steps=3"
    assert "klmopd tune" in klmopd(command, code=2).err
    for other in ("--final", "--set evaluation.window=validation"):
        assert "klmopd tune" not in klmopd(f"{command} {other}", code=2).err
